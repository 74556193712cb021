"""One history as Debezium 3.7.1 wrote it in six shapes, and the rows that it ends in."""

import base64
import json
from datetime import datetime
from pathlib import Path

FOLDER = Path(__file__).parent.parent / "samples"
SHAPES = sorted(path.stem for path in FOLDER.glob("*.jsonl"))
SCHEMAS = json.loads((FOLDER / "avro-schemas.json").read_text())


def records_of(shape):
    def data(text):
        if text is None:
            return None
        return base64.b64decode(text) if "avro" in shape else text.encode()

    lines = map(json.loads, (FOLDER / f"{shape}.jsonl").read_text().splitlines())
    return [
        line
        | {"key": data(line["key"]), "value": data(line["value"])}
        | {"headers": [(name, data(value)) for name, value in line["headers"].items()]}
        for line in lines
    ]


def final_rows():
    """As a query would give them. Their JSON is in the order of Postgres's own text."""
    tables = json.loads((FOLDER / "final-rows.json").read_text())
    for row in tables["outcomes"] + tables["agent_lineage_links"]:
        row["created_at"] = datetime.fromisoformat(row["created_at"])
        if "context" in row:
            row["context"] = json.dumps(row["context"])
    return tables["outcomes"], tables["agent_lineage_links"]
