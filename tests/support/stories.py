"""Flows written in a line or two."""

from tests.support.cases import at

RELATIONS = {">": "invoked", "+": "contributed-to", "^": "escalated-to", "!": "governed-by"}


def tell(rig, tenant, outcomes, links="", flow="f", **columns):
    """An outcome is `name type status [start end]`, and a link `cause>effect`; `=` joins attempts.

    Without times each follows the one before. `name#2` has the source `name`, and `-` is no status.
    """
    for number, line in enumerate(outcomes.split(",")):
        name, type_, status, *times = line.split()
        start, end = map(int, times or (10 * number, 10 * number + 5))
        rig.outcome(
            f"{tenant}/{name}",
            tenant,
            correlation_id=flow,
            source_type=type_,
            source_id=name.partition("#")[0],
            status=None if status == "-" else status,
            created_at=at(start),
            ended_at=at(end),
            **columns,
        )
    for link in links.split():
        sign = next(one for one in link if one in (*RELATIONS, "="))
        source, target = (f"{tenant}/{end}" for end in link.split(sign))
        again = {"context": {"next_attempt": 2}} if sign == "=" else {}
        rig.link(source, target, RELATIONS.get(sign, "contributed-to"), tenant, **again)


def names(ids):
    return sorted(id_.partition("/")[2] for id_ in ids)
