"""What an operator can do about findings. Each is a note in the log, and hides nothing."""

import secrets
from collections.abc import Collection
from contextlib import closing

from pipeline.errors import CannotRun
from pipeline.evidence.history import leaves, store
from pipeline.evidence.history.erasing import BLANK
from pipeline.evidence.history.report import DAMAGE, Finding
from pipeline.evidence.history.tree import HASH_BYTES, Tree
from pipeline.evidence.history.verifying import Check
from pipeline.postgres.connection import connect, scalar
from pipeline.text import clip

_SHOWN = 20
_ACKNOWLEDGE = """UPDATE lineage.history_amendments SET acknowledged = true
    WHERE log = %s AND position = ANY (%s::bigint[])"""
_FILL = """INSERT INTO lineage.history_leaves (position, log, hash)
    SELECT generate_series(0, max(position)), %(log)s, %(hash)s
    FROM lineage.history_leaves WHERE log = %(log)s ON CONFLICT DO NOTHING RETURNING position"""
_DROP = f"""WITH gone AS (UPDATE lineage.history_leaves SET {BLANK}
        WHERE log = %(log)s AND (position = ANY (%(damaged)s::bigint[]) OR row_key IN (
            SELECT row_key FROM lineage.history_leaves
            WHERE log = %(log)s AND position = ANY (%(damaged)s::bigint[]))) RETURNING position),
    amended AS (DELETE FROM lineage.history_amendments
        WHERE log = %(log)s AND position IN (TABLE gone))
    TABLE gone"""


def acknowledge(
    check: Check, reason: str, ids: Collection[str], flow: str | None
) -> tuple[int, list[Finding]]:
    """Without ids or a flow, all that can be. Returns how many, and the first."""
    positions, shown, unknown = [], list[Finding](), {*ids}
    with check.settled() as found:
        for one in found.examination.findings():
            if not (one.id in ids or (flow and one.correlation_id == flow) or not (ids or flow)):
                continue
            if one.kind in DAMAGE and one.id in ids:
                raise CannotRun(
                    f"{one.id} is damage to the log, which no reason mends. Restore the log from "
                    "a backup, or see `lineage history restart`."
                )
            unknown.discard(one.id)
            if one.kind not in DAMAGE and one.leaf is not None:
                positions.append(one.leaf)
                shown += [one] * (len(shown) < _SHOWN)
    if unknown:
        raise CannotRun(
            f"{check.tenant} has no open finding {clip(min(unknown), 40)}, so nothing was "
            "acknowledged. `lineage history verify` shows their ids."
        )
    if positions:
        with connect(check.settings) as postgres, postgres.transaction():
            facts = {"findings": len(positions), "leaves": leaves.runs(positions)}
            store.note(postgres, check.tenant, "acknowledgement", {"reason": reason}, **facts)
            postgres.execute(_ACKNOWLEDGE, (found.stored.id, positions))
    return len(positions), shown


def restart(check: Check, reason: str) -> tuple[str, int]:
    """Gives the log a new origin, and drops what is damaged. Returns both."""
    with check.examined() as found:
        damaged, former = [*found.examination.damaged], found.stored
    with (
        connect(check.settings) as postgres,
        store.locked(postgres, [check.tenant]) as logs,
    ):
        log = logs[check.tenant]
        given = {"log": log.id, "hash": bytes(HASH_BYTES), "damaged": damaged}
        postgres.execute(
            "DELETE FROM lineage.history_leaves WHERE log = %(log)s AND position < 0", given
        )
        lost = [at for query in (_FILL, _DROP) for (at,) in postgres.execute(query, given)]
        with closing(store.Stored(log.id, log.tree, "").leaves(postgres)) as stored:
            log.tree = Tree.of(leaf.hash for leaf in stored)
        query = "UPDATE lineage.history_logs SET restart = %s WHERE id = %s"
        postgres.execute(query, (new := secrets.token_hex(4), log.id))
        by = scalar(postgres, "SELECT current_user")
        log.note("restart", {"reason": reason}, by=by, leaves=leaves.runs(lost))
    return "/".join([*former.origin.split("/")[:3], new]), len(lost)
