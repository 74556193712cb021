"""An answer in a form to hand over. Each says how fresh it is, and whether a limit cut it."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from pipeline.audit.across.escalation import Escalation
from pipeline.audit.across.paging import Page
from pipeline.audit.contract import Answer, Honest
from pipeline.audit.exports.mermaid import to_mermaid
from pipeline.audit.exports.pictures import escalation_map, to_svg
from pipeline.audit.exports.prov import to_prov
from pipeline.audit.exports.table import page_to_csv, to_csv

Format = Literal["json", "csv", "svg", "mermaid", "prov"]


class Export(NamedTuple):
    write: Callable[[Any], str]
    media_type: str
    suffix: str


EXPORTS: dict[Format, Export] = {
    "json": Export(lambda answer: answer.model_dump_json(), "application/json", "json"),
    "csv": Export(to_csv, "text/csv", "csv"),
    "svg": Export(to_svg, "image/svg+xml", "svg"),
    "mermaid": Export(to_mermaid, "text/plain", "mmd"),
    "prov": Export(to_prov, "application/json", "prov.json"),
}
# Each also takes `captioned`.
_PICTURES: dict[type[Honest], Callable[..., str]] = {Answer: to_svg, Escalation: escalation_map}


def picture_of(answer: type[Honest]) -> Callable[..., str] | None:
    return next((draw for kind, draw in _PICTURES.items() if issubclass(answer, kind)), None)


def exports_of(answer: type[Honest]) -> dict[Format, Export]:
    """An answer with outcomes and links has them all."""
    if issubclass(answer, Answer):
        return EXPORTS
    found: dict[Format, Export] = {"json": EXPORTS["json"]}
    if issubclass(answer, Page):
        found["csv"] = EXPORTS["csv"]._replace(write=page_to_csv)
    if draw := picture_of(answer):
        found["svg"] = EXPORTS["svg"]._replace(write=draw)
    return found
