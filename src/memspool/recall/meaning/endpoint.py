"""Gets embeddings from an OpenAI-compatible endpoint."""

import logging
from collections.abc import Sequence
from typing import Any

from memspool.config.settings import EMBEDDING_KEY
from memspool.providers.http import HttpApi
from memspool.providers.network import Network
from memspool.providers.outcomes import Rejected
from memspool.recall.meaning.choice import Choice, ModelError

log = logging.getLogger(__name__)

_QUERY_SECONDS = 20
_BATCH_SECONDS = 60


class EndpointEncoder:
    """The model behind `embedding_url`. A failed request raises a `ProviderError`."""

    batch_size = 32

    def __init__(self, choice: Choice) -> None:
        variables = dict(choice.access)
        key = variables.pop(EMBEDDING_KEY)
        self.identity = f"endpoint/{choice.name or choice.url}"
        self._model = {"model": choice.name} if choice.name else {}
        self._api = HttpApi(
            "the embedding endpoint",
            choice.url or "",
            {"Authorization": f"Bearer {key}"} if key else {},
            url_setting="embedding_url and embedding_model",
            key_setting=EMBEDDING_KEY,
            network=Network(variables),
        )

    def queries(self, texts: Sequence[str]) -> list[Any]:
        """Embed what is asked."""
        return self._post(texts, _QUERY_SECONDS)

    def passages(self, texts: Sequence[str]) -> list[Any]:
        """Embed what is stored. A text that the endpoint refuses gets zeros, to match nothing."""
        try:
            return self._post(texts, _BATCH_SECONDS)
        except Rejected as error:
            if half := len(texts) // 2:
                return self.passages(texts[:half]) + self.passages(texts[half:])
            [other] = self.queries(["A test."])  # this raises if the text is not at fault
            log.warning("One text will be found by its words alone, as %s", error)
            return [[0.0] * len(other)]

    def _post(self, texts: Sequence[str], seconds: float) -> list[Any]:
        body = {**self._model, "input": list(texts), "encoding_format": "float"}
        reply = self._api.read("POST", "/embeddings", json=body, seconds=seconds)
        try:
            by_index = {each.get("index", n): each for n, each in enumerate(reply["data"])}
            return [list(map(float, by_index[n]["embedding"])) for n in range(len(texts))]
        except (AttributeError, KeyError, TypeError, ValueError):
            raise ModelError(
                "the embedding endpoint's reply lacks an embedding for each text; "
                "check embedding_url"
            ) from None
