"""Turns text into vectors, with a sentence-transformers model in ONNX form."""

from pathlib import Path
from typing import Protocol

import numpy as np

from pipeline.errors import CannotRun, TryLater

_ALIASES = {"all-minilm-l6-v2": "Xenova/all-MiniLM-L6-v2"}
_MODEL, _TOKENIZER = "onnx/model.onnx", "tokenizer.json"
_TOKENS = 256  # what all-MiniLM-L6-v2 was trained on
_CHARACTERS = 16 * _TOKENS


class Embedder(Protocol):
    def embed(self, text: str) -> list[float]: ...


class OnnxEmbedder:
    """`model` is a folder, or a name on Hugging Face, which is then downloaded once."""

    def __init__(self, model: str) -> None:
        try:
            import onnxruntime  # type: ignore[import-untyped]
            from tokenizers import Tokenizer
        except ImportError:
            raise CannotRun(
                "LINEAGE_EMBEDDER needs `pip install 'lineage-pipeline[embeddings]'`."
            ) from None
        weights, tokenizer = (_file(model, name) for name in (_MODEL, _TOKENIZER))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # requests run side by side already
        try:
            self._tokenizer = Tokenizer.from_file(tokenizer).compile()
            self._session = onnxruntime.InferenceSession(
                weights, options, providers=["CPUExecutionProvider"]
            )
        except Exception as error:  # both libraries raise plain Exception
            raise CannotRun(f"LINEAGE_EMBEDDER: {model} cannot be loaded: {error}") from None

    def embed(self, text: str) -> list[float]:
        encoded = self._tokenizer.encode(text[:_CHARACTERS])
        ids = [id_ for id_, seen in zip(encoded.ids, encoded.attention_mask, strict=True) if seen]
        tokens = np.array([ids[:-1][: _TOKENS - 1] + ids[-1:]], dtype=np.int64)
        inputs = {
            "input_ids": tokens,
            "attention_mask": np.ones_like(tokens),
            "token_type_ids": np.zeros_like(tokens),
        }
        wanted = {one.name: inputs[one.name] for one in self._session.get_inputs()}
        mean = self._session.run(None, wanted)[0][0].mean(axis=0)
        return [float(number) for number in mean / np.linalg.norm(mean)]


def _file(model: str, name: str) -> str:
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    if (folder := Path(model).expanduser()).is_dir():
        for path in (folder / name, folder / Path(name).name):
            if path.is_file():
                return str(path)
        raise CannotRun(f"LINEAGE_EMBEDDER: the folder {folder} has no {name}.")
    repository = _ALIASES.get(model.lower().removeprefix("sentence-transformers/"), model)
    try:
        cached = try_to_load_from_cache(repository, name)
        return cached if isinstance(cached, str) else str(hf_hub_download(repository, name))
    except errors.LocalEntryNotFoundError:
        raise TryLater(
            f"LINEAGE_EMBEDDER: {repository} cannot be downloaded. Try again, or name a folder "
            f"that holds {_MODEL} and {_TOKENIZER}."
        ) from None
    except (errors.HfHubHTTPError, ValueError):
        raise CannotRun(
            f"LINEAGE_EMBEDDER: {model} is no folder, and no model on Hugging Face with {name}."
        ) from None
