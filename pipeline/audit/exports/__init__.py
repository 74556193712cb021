"""An answer in a form to hand over. Each says how fresh it is, and whether a limit cut it."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from pipeline.audit.contract import Answer
from pipeline.audit.exports.mermaid import to_mermaid
from pipeline.audit.exports.pictures import to_svg
from pipeline.audit.exports.prov import to_prov
from pipeline.audit.exports.table import to_csv

Format = Literal["json", "csv", "svg", "mermaid", "prov"]


class Export(NamedTuple):
    write: Callable[[Answer], str]
    media_type: str
    suffix: str


EXPORTS: dict[Format, Export] = {
    "json": Export(lambda answer: answer.model_dump_json(), "application/json", "json"),
    "csv": Export(to_csv, "text/csv", "csv"),
    "svg": Export(to_svg, "image/svg+xml", "svg"),
    "mermaid": Export(to_mermaid, "text/plain", "mmd"),
    "prov": Export(to_prov, "application/json", "prov.json"),
}
