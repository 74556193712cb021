"""The tree, checkpoints and the judging of versions, none of which needs a service."""

import hashlib
import json
import uuid
from textwrap import indent

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from pipeline.errors import CannotRun
from pipeline.evidence.history import checkpoints, leaves, tree
from pipeline.evidence.history.checkpoints import Checkpoint, origin_of
from pipeline.evidence.history.judging import judge
from pipeline.evidence.history.tree import Tree
from tests.support.history import KEY

CHECKPOINT = Checkpoint(origin_of(uuid.UUID(int=1), "a b+/é", None), 7, bytes(range(32)))


def by_the_rfc(hashes):
    if len(hashes) < 2:
        return hashes[0] if hashes else hashlib.sha256().digest()
    split = max(2**n for n in range(20) if 2**n < len(hashes))
    return hashlib.sha256(b"\1" + by_the_rfc(hashes[:split]) + by_the_rfc(hashes[split:])).digest()


def test_a_tree_has_the_root_of_its_definition_however_often_it_was_stored():
    hashes, grown = [tree.leaf_hash(bytes([n])) for n in range(70)], Tree()
    for size, one in enumerate(hashes):
        assert grown.root == by_the_rfc(hashes[:size])
        grown = Tree.stored(grown.size, b"".join(grown.peaks))
        grown.add(one)


def test_proofs_are_those_of_the_rfcs_example():
    def parts(proof):
        return [(one.start, one.stop) for one in proof]

    assert parts(tree.inclusion(3, 7)) == [(2, 3), (0, 2), (4, 7)]
    assert parts(tree.inclusion(6, 7)) == [(4, 6), (0, 4)]
    assert parts(tree.consistency(3, 7)) == [(2, 3), (3, 4), (0, 2), (4, 7)]
    assert parts(tree.consistency(4, 7)) == [(4, 7)]
    assert parts(tree.consistency(6, 7)) == [(4, 6), (6, 7), (0, 4)]
    assert tree.consistency(7, 7) == tree.consistency(0, 7) == tree.inclusion(0, 1) == []


def test_the_hash_of_a_leaf_stays_what_stored_logs_have():
    entry = {"row": {"created_at": "2026"}, "was_dated": "2025"}
    sha256, salt = hashlib.sha256, bytes(16)
    dates = sha256(sha256(salt).digest()[:16] + b"2026 2025").digest()
    wanted = sha256(b"\0" + dates + sha256(salt + b"text").digest()).digest()
    assert leaves.hash_of(salt, entry, b"text") == wanted


@pytest.mark.parametrize(
    "saved",
    [
        lambda note: note.encode(),
        lambda note: note.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda note: note.encode("utf-16"),
        lambda note: f"\n{indent(note, '    ')}\n\n".encode(),
        lambda note: f"Hello,\n{indent(note, '> ', lambda _: True)}Regards".encode(),
        lambda note: json.dumps({"data": {"note": note}}).encode(),
        lambda note: f"{note}— witness AAAAAAAA".encode(),
    ],
)
def test_a_checkpoint_is_read_however_it_was_saved(tmp_path, saved):
    (path := tmp_path / "note").write_bytes(saved(CHECKPOINT.note(KEY)))
    found = checkpoints.read(str(path), "a b+/é")
    assert (found.body, found.is_signed_by(KEY.public_key())) == (CHECKPOINT.body, True)
    assert not found.is_signed_by(Ed25519PrivateKey.generate().public_key())
    with pytest.raises(CannotRun, match="another tenant"):
        checkpoints.read(str(path), "a b")


def test_no_changed_character_of_a_checkpoint_passes():
    note = CHECKPOINT.note(KEY)
    for at, character in enumerate(note):
        found = checkpoints.parse(note[:at] + ("2" if character == "1" else "1") + note[at + 1 :])
        is_same = found and found.body == CHECKPOINT.body
        assert not (found and found.is_signed_by(KEY.public_key())) or is_same, at
    assert checkpoints.parse(note + note) is None


def version(how=None, payload=None, table="outcomes", deleted=None, **row):
    row |= {"outcome_id": "x", "id": "x", "tenant_id": "a"}
    entry = {"table": table, "at": "2026-01-01T00:00:00Z", "row": row}
    return entry | {"how": how, "payload": payload, "deleted": deleted}


DERIVED = {"table": "agent_lineage_links", "context": '{"evidence": "observed"}'}
DECLARED = {"table": "agent_lineage_links"}


@pytest.mark.parametrize(
    ("before", "after", "kind"),
    [
        (None, version(status="ok"), None),
        (None, version("begun"), None),
        (None, version("unseen"), "added"),
        (version(status="In progress"), version(status="ok", payload="1"), None),
        (version(status="interrupted"), version(status="ok"), None),
        (version(), version(status="ok"), None),
        (version(ended_at="1"), version(status="ok", ended_at="1"), "changed"),
        (version(status="started"), version("unseen", status="ok"), "finished"),
        (version(status="started"), version(deleted=True), "deleted"),
        (version(status="ok"), version(status="ok"), None),
        (version(status="ok"), version(status="started"), "changed"),
        (version(status="ok"), version("begun", status="no"), "changed"),
        (version(status="ok"), version("erasure", status="no"), "changed"),
        (version(status="ok", payload="1"), version(status="ok", payload="2"), "changed"),
        (version(status="ok", payload="1"), version(status="ok", payload="unseen"), "changed"),
        (version(status="ok", payload="1"), version("erasure", status="ok", payload="2"), None),
        (version(status="ok"), version(status="ok", **{"properties.new": 1}), None),
        (version(status="ok", **{"properties.old": 1}), version(status="ok"), "changed"),
        (version(**DERIVED), version("withdrawn", deleted=True, **DERIVED), None),
        (version(**DECLARED), version("withdrawn", deleted=True, **DERIVED), "deleted"),
        (version(**DECLARED), version(relation="invoked", **DECLARED), "changed"),
    ],
)
def test_no_label_on_a_version_excuses_more_than_it_says(before, after, kind):
    found = judge(before, after)
    assert (found and found.kind) == kind
