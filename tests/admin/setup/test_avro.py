"""Our connector with Apicurio's real converter. Only the registry is a stand-in."""

import json
import os

import pytest

from pipeline.settings.shipped import shipped
from tests.support.registry import Registry

pytestmark = pytest.mark.extra

TELLING_COLUMNS = {
    "outcome_id": "outcomes",
    "relation": "agent_lineage_links",
    "agent_id": "agents",
    "stamped_at": "marks",
}


def test_avro_gives_the_same_graph_and_the_shipped_schemas_are_the_real_ones(bare):
    bare.stack.add_avro_converter()
    with Registry(login="user:secret/#") as registry:
        bare.use(LINEAGE_ENCODING="avro", LINEAGE_SCHEMA_REGISTRY_URL=registry.apicurio)
        assert "secret" not in bare.setup("--dry-run").out
        bare.setup()
        bare.start_worker()
        bare.fill(40)
        bare.agent("one", escalation_path=["two"])
        bare.sql("UPDATE outcomes SET created_at = NULL, tenant_id = 'b' WHERE outcome_id = 'o1'")
        bare.sql("DELETE FROM outcomes WHERE outcome_id = 'o2'")
        bare.converges()
        registered = list(registry.schemas.values())

        bare.sql("ALTER TABLE outcomes DROP workflow_id")
        bare.outcome("evolved")
        bare.converges()
        assert len(registry.schemas) > len(registered)
        bare.ok("verify")
        bare.ok("doctor")
    assert not bare.consume(bare.topic, 1)[-1].value().startswith(b"{")

    real = {}
    for schema in registered:
        columns = [field["name"] for field in schema["fields"][0]["type"][1]["fields"]]
        table = next(TELLING_COLUMNS[name] for name in columns if name in TELLING_COLUMNS)
        real[f"{table}.avsc"] = json.dumps(schema, indent=2).replace(bare.name, "lineage") + "\n"
    folder = shipped("schemas/avro")
    for name, text in real.items() if os.environ.get("WRITE_AVRO_SCHEMAS") else ():
        (folder / name).write_text(text)
    assert {path.name: path.read_text() for path in folder.iterdir()} == real
