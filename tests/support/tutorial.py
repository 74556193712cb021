"""Follows docs/tutorial.md in one shell, as its reader does."""

import re
import subprocess

from tests.support.manual import ROOT

_END = "-- end of a step --"
_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_CHANGING = rf"{_UUID}|\b[0-9a-f]{{16}}\b|\d{{4}}-\d\d-\d\d(?: [\d:]{{8}})?"
_FILES = {"python": "agent.py", "toml": "lineage.toml"}


def follow(folder, env):
    """Returns each output that the page shows, beside what its step really printed."""
    blocks = re.findall(r"(?s)```(\w+)\n(.*?)```", (ROOT / "docs/tutorial.md").read_text())
    script, shown = ["set -e", "trap 'kill $(jobs -p) 2>/dev/null || true' EXIT"], []
    for language, text in blocks:
        if language in _FILES:
            script.append(f"cat >{_FILES[language]} <<'SAVED'\n{text}SAVED")
        elif language == "text":
            shown[-1] = text
        else:
            # The reader sees the violation's exit status, and copies its id.
            text = re.sub(r"(?m)^lineage audit violations.*", r"\g<0> | tee found.txt", text)
            text = re.sub(r"(?m)^REFUND=.*", f"REFUND=$(grep -oP '{_UUID}' found.txt)", text)
            script.append(f"{text}echo '{_END}'")
            shown.append(None)
    done = subprocess.run(
        ["bash", "-c", "\n".join(script)], cwd=folder, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    printed = done.stdout.split(f"{_END}\n")[:-1]
    return [(_lines(a), _lines(b)) for a, b in zip(shown, printed, strict=True) if a]


def _lines(text):
    return [re.sub(_CHANGING, "…", line).split() for line in text.splitlines() if line.strip()]
