"""The lengths at which our connector cuts texts, so that every record fits into Kafka.

They are few and odd, so a worker needs no configuration to tell that a value may have been cut.
"""

from pipeline.changes.mapping import Row, TableMapping
from pipeline.limits import ID_CHARACTERS

# All count UTF-16 units, as Java does: an emoji is two.
ID_CUT = 2 * ID_CHARACTERS + 2  # what is left is still over the limit
CUTS = (2_053, 4_093, 8_191, 16_381, 32_749, 65_521, 131_071, 262_139, 524_287)
_WITH_SHORT_CUTS = (251, 1_021, *CUTS)
_FEW_PROPERTIES = 4


def cuts_for(table: TableMapping) -> tuple[int, ...]:
    """Many whole texts have a short length by chance, so only wide tables may be cut there."""
    return _WITH_SHORT_CUTS if len(table.extras) > _FEW_PROPERTIES else CUTS


def may_be_cut(row: Row, cuts: tuple[int, ...]) -> bool:
    least = cuts[0] // 2
    return any(
        len(value.encode("utf-16-le", "surrogatepass")) // 2 in cuts
        for value in row.values()
        if type(value) is str and least < len(value) <= cuts[-1]
    )
