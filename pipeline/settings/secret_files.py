"""Secrets that are given as the path of a file, as Docker and Kubernetes mount them."""

import codecs
import re
from pathlib import Path

from pipeline.errors import CannotRun

_MOST_BYTES = 1024 * 1024


def read_secret(setting: str, path: str) -> str:
    """The file's text, without the byte-order mark and the line ends that an editor adds."""
    # Someone may have put the secret itself where its path belongs.
    named = f"{setting} names {path if path.startswith(('/', './', '../', '~/')) else 'a file'}"
    try:
        with Path(path).expanduser().open("rb") as file:
            data = file.read(_MOST_BYTES + 1)
    except (OSError, ValueError, RuntimeError) as error:
        why = getattr(error, "strerror", None) or "it is not a path"
        raise CannotRun(f"{named}, which cannot be read: {why}.") from None
    if len(data) > _MOST_BYTES:
        raise CannotRun(f"{named}, which is over 1 MiB. It must hold the secret alone.")
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # as PowerShell writes
    try:
        text = _without_blank_lines(data.decode("utf-16" if wide else "utf-8-sig"))
    except UnicodeError:
        text = None
    if text is None or "\0" in text:
        raise CannotRun(f"{named}, which is not UTF-8 text.")
    if not text.strip():
        raise CannotRun(f"{named}, which is empty.")
    return text


def _without_blank_lines(text: str) -> str:
    """Spaces that end the last real line are kept: they may be part of a password."""
    kept = text.rstrip()
    return kept + re.split("[\r\n]", text[len(kept) :])[0]
