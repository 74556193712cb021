"""Writes and DDL in a seeded order, while the connector is now close behind and now far."""

import itertools
import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.stores import TENANTS
from tests.support.waiting import until

STEPS = 150
PROJECTED = "outcome_id, tenant_id, status, summary, source_id, correlation_id, workflow_id::text"


class Table:
    """An id names its row's tenant, so a row in the wrong one shows at a glance."""

    def __init__(self, rig, seed):
        self.rig, self.random, self.numbers = rig, random.Random(seed), itertools.count(100)
        self.labels, self.spare, self.parts = ["success", "failed"], ["note", "words"], []
        self.detached, self.numeric = [], False
        rig.sql(
            """CREATE TYPE result AS ENUM ('success', 'failed');
            CREATE TABLE outcomes (
                outcome_id text PRIMARY KEY, status result, note text, summary text,
                words int GENERATED ALWAYS AS (length(summary)) STORED,
                tenant_id text, source_id text, correlation_id text, workflow_id text
            ) PARTITION BY RANGE (outcome_id)"""
        )
        self.add_partition()

    def alter(self, change):
        self.rig.sql(f"ALTER TABLE outcomes {change}")

    def take(self, items):
        return items.pop(self.random.randrange(len(items)))

    def write(self):
        for _ in range(3):
            tenant, part = self.random.choice(TENANTS), self.random.choice(self.parts)
            self.rig.outcome(
                f"{part}-{next(self.numbers)}-{tenant}",
                tenant,
                status=self.labels[-1],
                summary="paid",
                source_id=self.random.choice(TENANTS),  # next to the tenant, and like one
                correlation_id="flow",
                workflow_id="7" if self.numeric else "refunds",
            )
        some = f"(SELECT min(outcome_id) FROM outcomes WHERE outcome_id > '{part}-{{}}')"
        update, delete = (some.format(self.random.randrange(100, 500)) for _ in range(2))
        label = self.random.choice(self.labels)
        self.rig.sql(f"UPDATE outcomes SET status = '{label}' WHERE outcome_id = {update}")
        self.rig.sql(f"DELETE FROM outcomes WHERE outcome_id = {delete}")

    def add_label(self):
        self.labels.append(f"label{next(self.numbers)}")
        self.rig.sql(f"ALTER TYPE result ADD VALUE '{self.labels[-1]}'")

    def rename_label(self):
        old = self.take(self.labels)
        self.labels.append(f"label{next(self.numbers)}")
        self.rig.sql(f"ALTER TYPE result RENAME VALUE '{old}' TO '{self.labels[-1]}'")

    def add_column(self):
        kinds = ["text DEFAULT 'a'", "result", "int GENERATED ALWAYS AS (length(summary)) STORED"]
        self.spare.append(f"column{next(self.numbers)}")
        self.alter(f"ADD {self.spare[-1]} {self.random.choice(kinds)}")
        self.drop_detached()

    def drop_column(self):
        if self.spare:
            self.alter(f"DROP {self.take(self.spare)}")
            self.drop_detached()

    def replace_column(self):
        self.alter("DROP source_id, ADD source_id text DEFAULT 'b'")

    def retype_column(self):
        self.numeric = not self.numeric
        self.alter(f"ALTER workflow_id TYPE {'int' if self.numeric else 'text'} USING 7")
        self.drop_detached()

    def rewrite(self):
        self.alter(f"ALTER status TYPE result USING '{self.random.choice(self.labels)}'")

    def add_partition(self):
        part = f"p{next(self.numbers)}"
        self.rig.sql(f"CREATE TABLE {part} PARTITION OF outcomes {bounds(part)}")
        self.parts.append(part)

    def remove_partition(self):
        if len(self.parts) > 1:
            self.detached.append(self.take(self.parts))
            self.alter(f"DETACH PARTITION {self.detached[-1]}")

    def attach_partition(self):
        if self.detached:
            self.parts.append(part := self.take(self.detached))
            self.rig.sql(f"UPDATE {part} SET summary = 'changed while detached'")
            self.alter(f"ATTACH PARTITION {part} {bounds(part)}")

    def drop_detached(self):
        while self.detached:
            self.rig.sql(f"DROP TABLE {self.detached.pop()}")

    def truncate_partition(self):
        self.rig.sql(f"TRUNCATE {self.random.choice(self.parts)}")


def bounds(part):
    return f"FOR VALUES FROM ('{part}') TO ('{part}z')"


DDL = [
    *[Table.add_label, Table.add_partition] * 2,
    *(Table.rename_label, Table.add_column, Table.drop_column, Table.replace_column),
    *(Table.retype_column, Table.rewrite, Table.remove_partition, Table.attach_partition),
    Table.truncate_partition,
]


@pytest.mark.extra
@pytest.mark.parametrize("seed", [1, 2])
def test_the_graph_ends_equal_and_no_row_is_ever_in_another_tenant(bare, seed):
    table = Table(bare, seed)
    bare.projected = PROJECTED
    bare.setup()
    bare.start_worker(LINEAGE_SELF_CHECK_SHARE="")
    bare.wait()
    done = threading.Event()

    def watch():
        while not done.wait(0.05):
            assert not bare.cypher(
                """MATCH (n:Outcome) WHERE NOT n.outcome_id ENDS WITH '-' + n.tenant_id
                RETURN n.outcome_id, n.tenant_id"""
            )

    def equal():
        try:
            bare.assert_graph_equals_rows()
        except AssertionError:
            return False
        return True

    with ThreadPoolExecutor(1) as pool:
        watching = pool.submit(watch)
        try:
            for step in range(STEPS):
                if step == STEPS // 2:
                    bare.stop_connector()
                elif step == STEPS * 3 // 4:
                    bare.connect("PUT", "/resume")
                table.random.choice(DDL)(table)
                table.write()
            until(equal, timeout=180, pause=0.5)
        finally:
            done.set()
        watching.result()
    assert bare.letters() == []
    # The log has every state that the graph can have been in, however briefly.
    for partition in range(4):
        for record in bare.consume(bare.topic, partition):
            change = json.loads(record.value())
            if change["source"]["table"] == "outcomes" and (row := change["after"]):
                assert row["outcome_id"].endswith(f"-{row['tenant_id']}")
