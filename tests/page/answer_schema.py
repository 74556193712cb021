"""Prints one JSON Schema of all that the server sends the page. Its scripts are checked by it."""

import json

from pydantic import create_model
from pydantic.json_schema import GenerateJsonSchema

from pipeline.audit.questions import QUESTIONS
from pipeline.serve import page_routes


class AsSent(GenerateJsonSchema):
    def field_is_required(self, field, total):
        return True

    def field_title_should_be_set(self, schema):
        return False


if __name__ == "__main__":
    fields = {one.name: one.answer for one in (*QUESTIONS, *page_routes.QUESTIONS)}
    replies = create_model("Replies", session=page_routes.Session, **fields)
    print(json.dumps(replies.model_json_schema(mode="serialization", schema_generator=AsSent)))
