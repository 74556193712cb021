"""Runs the programs. `make frameworks` installs what they need, apart from our own packages."""

import os
import subprocess
from pathlib import Path

from tests.agents import model

PROGRAMS = Path(__file__).with_name("programs")
PYTHON = PROGRAMS / ".venv/bin/python"
USUAL = ("ok", "bypass", "denied", "retry", "parallel", "stream", "apart", "turns")
GRAPHS = (*USUAL, "fail", "guardrail", "documents", "approval", "review", "long")
ASKING = (*USUAL, "granted", "refused")
# Each with its command, its settings and the scenarios that it can play.
FRAMEWORKS = {
    "openai-agents": (
        PYTHON,
        "openai_agents.py",
        {},
        (*ASKING, "held", "fail", "guardrail", "handoff"),
    ),
    "pydantic-ai": (PYTHON, "pydantic_agents.py", {}, (*ASKING, "fail")),
    "langgraph-openinference": (PYTHON, "graphs.py", {"INSTRUMENTATION": "openinference"}, GRAPHS),
    "langgraph-openllmetry": (PYTHON, "graphs.py", {"INSTRUMENTATION": "openllmetry"}, GRAPHS),
    "vercel-6": ("node", "vercel.mjs", {"SDK": "6"}, ASKING),
    "vercel-7": ("node", "vercel.mjs", {"SDK": "7"}, ASKING),
}
NO_TELEMETRY = {
    "LANGSMITH_TRACING": "false",
    "LOGFIRE_SEND_TO_LOGFIRE": "false",
    "PYDANTIC_AI_NO_BANNER": "1",
    "TRACELOOP_TELEMETRY": "false",
    "NO_PROXY": "127.0.0.1",
}


def play(framework, scenarios, folder, **env):
    """Returns the file with each scenario's spans."""
    runner, program, settings, _ = FRAMEWORKS[framework]
    folder.mkdir(parents=True, exist_ok=True)
    with model.serving() as url:
        subprocess.run(
            [runner, PROGRAMS / program, *scenarios],
            cwd=folder,
            env={"PATH": os.environ["PATH"], "MODEL_URL": url} | NO_TELEMETRY | settings | env,
            check=True,
            timeout=300,
        )
    return {name: next(folder.glob(f"{name}.*")) for name in scenarios}
