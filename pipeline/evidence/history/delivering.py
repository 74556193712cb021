"""Puts signed checkpoints into the outbox of the webhooks that want them, on a schedule."""

import secrets
from datetime import UTC, datetime

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from pipeline.errors import CannotRun
from pipeline.evidence.history import proving
from pipeline.evidence.signing import private_key
from pipeline.postgres.connection import Connection
from pipeline.postgres.history import State
from pipeline.settings import Settings, variable
from pipeline.settings.webhooks import ALL_TENANTS
from pipeline.webhooks import messages, outbox
from pipeline.webhooks.messages import Message

_EVENT = "checkpoint"
_DUE = """UPDATE lineage.history_logs SET sent_at = now() WHERE id IN (
        SELECT id FROM lineage.history_logs
        WHERE tenant_id IS NOT NULL AND (%s OR tenant_id = ANY (%s::text[]))
            AND (sent_at > now() - %s) IS NOT TRUE
        ORDER BY id LIMIT 500 FOR UPDATE SKIP LOCKED)
    RETURNING id, tenant_id"""


def key_for(settings: Settings) -> Ed25519PrivateKey | None:
    """None if no webhook wants checkpoints."""
    name = variable("checkpoint_key_file")
    for hook in settings.webhooks:
        if _EVENT in hook.events:
            if settings.checkpoint_key_file is None:
                raise CannotRun(f"The webhook {hook.name} wants checkpoints. Set {name}.")
            return private_key(str(settings.checkpoint_key_file), name)
    return None


def add_due(postgres: Connection, settings: Settings, state: State, key: Ed25519PrivateKey) -> None:
    tenants = [one for hook in settings.webhooks if _EVENT in hook.events for one in hook.tenants]
    with postgres.transaction():
        given = ALL_TENANTS in tenants, tenants, settings.checkpoint_time
        for log, tenant in postgres.execute(_DUE, given).fetchall():
            signed = proving.sign(postgres, state, tenant, key)
            # The note is safe as a block of code: its origin spells the tenant as an address does.
            body = messages.body(_EVENT, datetime.now(UTC), f"```\n{signed.note}```", dict(signed))
            id_ = f"{_EVENT}-{secrets.token_hex(16)}"
            outbox.add(
                postgres, settings, [Message(id_, f"log-{log}", tenant, _EVENT, None, "", body)]
            )
