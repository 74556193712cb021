"""The JSON Schemas of the audit contract. `make schemas` writes them to `schemas/audit/`."""

import json
import sys
from pathlib import Path

from pydantic import BaseModel

from pipeline.audit.contract import AuditRequest
from pipeline.audit.questions import QUESTIONS

_MODELS: dict[str, type[BaseModel]] = {"request": AuditRequest}
_MODELS |= {question.name: question.answer for question in QUESTIONS}


def schemas() -> dict[str, str]:
    """By file name."""
    texts = {}
    for name, model in _MODELS.items():
        schema = model.model_json_schema(
            mode="validation" if name == "request" else "serialization"
        )
        dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
        texts[f"{name}.json"] = json.dumps(dialect | schema, indent=1) + "\n"
    return texts


if __name__ == "__main__":
    for file_name, text in schemas().items():
        (Path(sys.argv[1]) / file_name).write_text(text)
