"""The real all-MiniLM-L6-v2, which is downloaded on first use."""

import math

import pytest

from pipeline.errors import CannotRun
from pipeline.memory import Memory
from pipeline.memory.embedder import OnnxEmbedder


@pytest.mark.extra
def test_recall_finds_by_meaning_what_shares_no_word(rig, reader, tenant):
    settings = rig.settings.model_copy(update={"embedder": "all-MiniLM-L6-v2"})
    with Memory.open(settings) as memory:
        for content in "My puppy is ill", "The invoice is overdue", "It will snow tomorrow":
            memory.curator(tenant).add_message(session_id="s", role="user", content=content)
        assert reader.recall(query="sick dog").hits == []
        (hit,) = memory.reader(tenant).recall(query="sick dog").hits
        assert hit.item.content == "My puppy is ill"
        for text in "x", "\U0001f600", "many words " * 9000:
            vector = memory.services.embed(text)
            assert (len(vector), math.hypot(*vector)) == (384, pytest.approx(1, abs=1e-4))


def test_a_folder_without_a_model_is_named(tmp_path):
    with pytest.raises(CannotRun, match=r"has no onnx/model\.onnx"):
        OnnxEmbedder(str(tmp_path))
