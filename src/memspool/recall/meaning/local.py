"""Runs an embedding model in this process, with fastembed."""

import hashlib
import json
import os
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from memspool.recall.meaning.choice import DEFAULT_MODEL, Choice, ModelError, models_folder
from memspool.recall.meaning.download import download

_DEFAULT_FILE = "onnx/model_quantized.onnx"
_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json")
_OPTIONAL_FILES = ("config.json", "special_tokens_map.json")
_NICENESS = 5
_REGISTERING = threading.Lock()


class LocalEncoder:
    """A model from fastembed's list or from a folder. Making one downloads it if need be."""

    batch_size = 16

    def __init__(self, choice: Choice) -> None:
        os.environ.update(ORT_DISABLE_TELEMETRY="1", TOKENIZERS_PARALLELISM="false")
        from fastembed import TextEmbedding

        if folder := choice.folder:
            self.identity = _register_folder(folder)
        else:
            _register(DEFAULT_MODEL, _DEFAULT_FILE, "MEAN")
            self.identity, folder = _downloaded(choice)
        try:
            self._model = TextEmbedding(
                self.identity,
                cache_dir=str(folder),
                specific_model_path=str(folder),
                threads=1,
                providers=["CPUExecutionProvider"],
                enable_cpu_mem_arena=False,
            )
        except Exception as error:  # noqa: BLE001 - onnxruntime's errors have no other base
            remedy = "check its files" if choice.folder else f"delete {folder.parent.parent}"
            raise ModelError(
                f"the model in {folder} cannot be loaded ({error}); {remedy}"
            ) from None
        self._background = ThreadPoolExecutor(1, initializer=_lower_priority)

    def queries(self, texts: Sequence[str]) -> list[Any]:
        """Embed what is asked, at once."""
        return [vector for text in texts for vector in self._model.query_embed([text])]

    def passages(self, texts: Sequence[str]) -> list[Any]:
        """Embed what is stored, at a low priority.

        Each goes alone, as a quantized model's result depends on the others in its batch.
        """
        made = (vector for text in texts for vector in self._model.passage_embed([text]))
        return self._background.submit(lambda: list(made)).result()


def _lower_priority() -> None:
    if sys.platform == "linux":  # elsewhere, this would slow the whole process
        os.nice(_NICENESS)


def _listed(name: str) -> dict[str, Any] | None:
    from fastembed import TextEmbedding

    models = TextEmbedding.list_supported_models()
    return next((each for each in models if each["model"].lower() == name.lower()), None)


def _register(name: str, file: str, pooling: str) -> None:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    with _REGISTERING:
        if not _listed(name):
            source = ModelSource(hf=name)
            TextEmbedding.add_custom_model(name, PoolingType[pooling], True, source, 0, file)


def _register_folder(folder: Path) -> str:
    """Make a folder's model known to fastembed, under a name that changes with its weights."""
    found = [*folder.glob("*.onnx"), *folder.glob("onnx/*.onnx")]
    if not (found and all((folder / name).is_file() for name in _TOKENIZER_FILES)):
        raise ModelError(
            f"there is no model in {folder}; "
            f"give embedding_model a folder with an .onnx file, {' and '.join(_TOKENIZER_FILES)}"
        )
    weights = min(found, key=lambda path: (path.name != "model.onnx", path))
    with weights.open("rb") as file:
        name = f"folder/{hashlib.file_digest(file, 'sha256').hexdigest()}"
    described = folder / "1_Pooling" / "config.json"
    modes = json.loads(described.read_bytes()) if described.exists() else {}
    pooling = "CLS" if modes.get("pooling_mode_cls_token") else "MEAN"
    pooling = "LAST_TOKEN" if modes.get("pooling_mode_lasttoken") else pooling
    _register(name, str(weights.relative_to(folder)), pooling)
    return name


def _downloaded(choice: Choice) -> tuple[str, Path]:
    """Return a listed model's name and its folder. Only a missing file needs the network."""
    if not (listed := _listed(choice.name)):
        raise ModelError(
            f"embedding_model names {choice.name!r}, which is neither a folder nor a model of "
            "fastembed's; fix that setting"
        )
    repository = listed["sources"]["hf"]
    needed = [listed["model_file"], *listed["additional_files"], *_TOKENIZER_FILES]
    if not _snapshot(repository, needed):
        download(repository, [*needed, *_OPTIONAL_FILES], choice.download_variables)
    if not (folder := _snapshot(repository, needed)):
        raise ModelError(f"the download of {repository} is incomplete; check the network")
    return listed["model"], folder


def _snapshot(repository: str, files: Sequence[str]) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    paths = [try_to_load_from_cache(repository, name, models_folder()) for name in files]
    return Path(str(paths[-1])).parent if all(isinstance(path, str) for path in paths) else None
