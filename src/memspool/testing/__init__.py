"""Fixtures for an agent's tests, and the contract suite for a package that adds a provider.

Both need the extra `testing`. `pytest_plugins = ["memspool.testing"]` loads the fixtures.
"""

import pytest

pytest.register_assert_rewrite("memspool.testing.contract", "memspool.testing.http_contract")

from memspool.testing.contract import Contract, ContractWithDeleteTool  # noqa: E402
from memspool.testing.fixtures import (  # noqa: E402
    memspool_async_client,
    memspool_client,
    memspool_settings,
)
from memspool.testing.http_contract import HttpContract  # noqa: E402
from memspool.testing.rig import HttpRig, Rig  # noqa: E402

__all__ = [
    "Contract",
    "ContractWithDeleteTool",
    "HttpContract",
    "HttpRig",
    "Rig",
    "memspool_async_client",
    "memspool_client",
    "memspool_settings",
]
