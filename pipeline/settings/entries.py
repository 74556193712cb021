"""What `[[rules]]` and `[[webhooks]]` share: a mistake in one is told with its line."""

from collections.abc import Mapping, Sequence
from typing import Any, get_args

from pydantic import AfterValidator, BaseModel

from pipeline.settings.sources import TOML_FILE, is_in_environment, line_of, variable
from pipeline.text import did_you_mean

LISTS = {"rules": "rule", "webhooks": "webhook"}
_SAID = {
    "missing": "is missing",
    "string_type": "must be text in quotes",
    "bool_type": "must be true or false, without quotes",
    "string_too_short": "is empty",
    "too_short": "is empty",
}


class Mistake(ValueError):
    """In an entry as a whole. An empty `key` stands for its heading."""

    def __init__(self, key: str, said: str, entry: int | None = None) -> None:
        super().__init__(said)
        self.key, self.entry = key, entry


def as_list(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _named_once(entries: tuple[Any, ...]) -> tuple[Any, ...]:
    names = [entry.name for entry in entries]
    for at, name in enumerate(names):
        if name in names[:at]:
            raise Mistake("name", "is that of an earlier one", at)
    return entries


named_once = AfterValidator(_named_once)


def explained(errors: Sequence[Mapping[str, Any]], settings: type[BaseModel]) -> str:
    # A misspelt key is also why another is missing.
    first = errors[0]["loc"][:2]
    error = min(
        (e for e in errors if e["loc"][:2] == first), key=lambda e: "extra" not in e["type"]
    )
    name: str = error["loc"][0]
    entry, key = [*error["loc"][1:], None, None][:2]
    noun, key = LISTS[name], key or ""
    said = _SAID.get(error["type"]) or "is wrong: " + error["msg"].removeprefix("Value error, ")
    if isinstance(mistake := error.get("ctx", {}).get("error"), Mistake):
        key, said = mistake.key, str(mistake)
        entry = entry if mistake.entry is None else mistake.entry
    elif error["type"] == "extra_forbidden":
        known = [*get_args(settings.model_fields[name].annotation)[0].model_fields]
        said = f"is no key of a {noun}."
        if key in settings.model_fields:  # TOML gives a line at the file's end to the last heading
            said += " Move it above the first heading"
        else:
            said += did_you_mean(key, known) or f" It may have: {', '.join(known)}"
    elif error["type"] in ("tuple_type", "model_type"):
        entry, said = None, f"must each stand under a heading [[{name}]], with two brackets"
    where = variable(name)
    if not is_in_environment(name):
        where = f"{TOML_FILE}, line {line_of(name, entry or 0, key)}"
    what = name if entry is None else f"{key} in {noun} {entry + 1}".removeprefix(" in ")
    return f"{where}: {what} {said}{'' if said.endswith('?') else '.'}"
