"""Makes any embedding model look alike: prefixed texts in, int8 vectors and scaled cosines out."""

import hashlib
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from memspool.errors import describe
from memspool.providers.outcomes import ProviderError, Rejected
from memspool.recall.meaning import OTHER_SCRIPT, TEXT_VERSION, probes
from memspool.recall.meaning.choice import Choice, ModelError
from memspool.recall.meaning.endpoint import EndpointEncoder
from memspool.recall.meaning.local import LocalEncoder

Floats = NDArray[np.float32]

_UNRELATED_BY_DEFAULT = 0.04  # what the default model gives the unrelated probes
_TRANSLATION_MARGIN = 0.2  # by so much, a translation must be nearer than unrelated sentences
_SEARCHING = "Represent this sentence for searching relevant passages: "
_INSTRUCTED = "Instruct: Given a message, retrieve earlier messages that bear on it\nQuery: "
# What models were trained to find before a query and before a passage, by a part of their names.
_PREFIXES = {
    r"qwen3-embedding|\be5\b.*instruct": (_INSTRUCTED, ""),
    r"\be5\b": ("query: ", "passage: "),
    r"nomic-embed-text": ("search_query: ", "search_document: "),
    r"arctic-embed(2|.*v2)": ("query: ", ""),
    r"arctic-embed|mxbai-embed|bge-\w+-en": (_SEARCHING, ""),
    r"embeddinggemma": ("task: search result | query: ", "title: none | text: "),
}


class Model:
    """A loaded and calibrated model. It is safe across threads, and raises only `ModelError`."""

    def __init__(self, choice: Choice) -> None:
        self._encoder = EndpointEncoder(choice) if choice.url else LocalEncoder(choice)
        self.batch_size = self._encoder.batch_size
        matching = (pair for name, pair in _PREFIXES.items() if re.search(name, choice.name, re.I))
        self._prefixes = next(matching, ("", ""))
        self.dimensions = 0
        questions = self._queries(probes.QUESTIONS)
        self.dimensions = questions.shape[1]
        statements = self._passages(probes.STATEMENTS)
        unrelated = min(_means(questions, statements)[1], 0.99)
        self._zero = max(unrelated - _UNRELATED_BY_DEFAULT, 0) / (1 - _UNRELATED_BY_DEFAULT)
        translated = (_means(self._queries(each), statements) for each in probes.TRANSLATIONS)
        least = _TRANSLATION_MARGIN * (1 - unrelated)
        self.multilingual = all(same - other > least for same, other in translated)
        made_by = self._encoder.identity, self.dimensions, self._prefixes, TEXT_VERSION
        self.key = hashlib.blake2b(repr(made_by).encode(), digest_size=6).hexdigest()
        """What its vectors are stored under. Those of different keys cannot be compared."""

    def query(self, text: str) -> Floats:
        """Embed a query as a vector of length 1."""
        return self._queries([text]).reshape(-1)

    def vectors(self, texts: Sequence[str]) -> list[bytes]:
        """Embed texts for storing. Only a vector's direction is kept, in a byte per dimension."""
        made = np.zeros((len(texts), self.dimensions), np.float32)
        # An English model takes all texts in another script for near neighbours of any query.
        if known := [n for n, text in enumerate(texts) if self.multilingual or _is_latin(text)]:
            made[known] = self._passages([texts[n] for n in known])
        largest = np.abs(made).max(axis=1, keepdims=True).clip(min=1e-9)
        return [row.tobytes() for row in np.rint(made * 127 / largest).astype(np.int8)]

    def scaled(self, cosine: float) -> float:
        """Put a cosine on the default model's scale, on which unrelated texts score about 0."""
        return round((cosine - self._zero) / (1 - self._zero), 4)

    def _queries(self, texts: Sequence[str]) -> Floats:
        return self._encode(self._encoder.queries, [self._prefixes[0] + text for text in texts])

    def _passages(self, texts: Sequence[str]) -> Floats:
        return self._encode(self._encoder.passages, [self._prefixes[1] + text for text in texts])

    def _encode(self, encoder: Callable[[Sequence[str]], list[Any]], texts: list[str]) -> Floats:
        try:
            made = np.nan_to_num(np.array(encoder(texts), np.float32))
        except Rejected as error:
            raise ModelError(f"{error}; check embedding_model") from None
        except (ModelError, ProviderError) as error:
            raise ModelError(str(error)) from None
        except Exception as error:  # noqa: BLE001 - its message may quote the text
            raise ModelError(f"the embedding model failed: {describe(error)}") from None
        if not made.size or self.dimensions not in (0, made.shape[1]):
            raise ModelError("the size of the model's vectors has changed")
        return np.asarray(made / np.linalg.norm(made, axis=1, keepdims=True).clip(min=1e-9))


def _is_latin(text: str) -> bool:
    return 2 * len("".join(OTHER_SCRIPT.findall(text))) <= sum(map(str.isalpha, text))


def _means(queries: Floats, passages: Floats) -> tuple[float, float]:
    """Return the mean cosine of the texts in the same place, and that of all other pairs."""
    cosines = np.einsum("ik,jk->ij", queries, passages)
    same = np.eye(len(queries), len(passages), dtype=bool)
    return float(cosines[same].mean()), float(cosines[~same].mean())
