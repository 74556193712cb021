"""The files of `schemas/` and `connectors/`, in a checkout or inside the wheel."""

from pathlib import Path


def shipped(relative: str) -> Path:
    package = Path(__file__).parents[1]
    in_wheel = package / "_shipped"
    return (in_wheel if in_wheel.is_dir() else package.parent) / relative
