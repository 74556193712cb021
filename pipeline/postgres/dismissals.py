"""Dismissals are rows, so that they outlive the graph and say who decided."""

from collections.abc import Iterable

from pipeline.postgres.connection import Connection, scalar


def dismiss(
    connection: Connection, pipeline: str, letters: Iterable[tuple[str, str]], note: str | None
) -> None:
    """Dismiss letters, given as id and reason."""
    with connection.transaction(), connection.cursor() as cursor:
        cursor.executemany(
            """INSERT INTO lineage.dismissals (pipeline, letter_id, reason, note)
            VALUES (%s, %s, %s, %s) ON CONFLICT (pipeline, letter_id) DO UPDATE
            SET reason = excluded.reason, note = excluded.note,
                dismissed_by = DEFAULT, dismissed_at = DEFAULT""",
            [(pipeline, letter_id, reason, note) for letter_id, reason in letters],
        )


def require_right(connection: Connection) -> None:
    """Fails for a role that may not dismiss."""
    connection.execute(
        """INSERT INTO lineage.dismissals SELECT * FROM lineage.dismissals WHERE false
        ON CONFLICT (pipeline, letter_id) DO UPDATE SET note = NULL"""
    )


def dismissed(connection: Connection, pipeline: str) -> set[tuple[str, str]]:
    """The id and reason of every dismissed letter."""
    if scalar(connection, "SELECT to_regnamespace('lineage') IS NULL"):
        return set()  # with external topics there may be nothing of ours
    rows = connection.execute(
        "SELECT letter_id, reason FROM lineage.dismissals WHERE pipeline = %s", (pipeline,)
    )
    return {(letter_id, reason) for letter_id, reason in rows}
