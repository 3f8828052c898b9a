"""The contract suite, for any package that adds a provider. It needs the extra `testing`."""

import pytest

pytest.register_assert_rewrite("memspool.testing.contract", "memspool.testing.http_contract")

from memspool.testing.contract import Contract, ContractWithDeleteTool  # noqa: E402
from memspool.testing.http_contract import HttpContract  # noqa: E402
from memspool.testing.rig import HttpRig, Rig  # noqa: E402

__all__ = ["Contract", "ContractWithDeleteTool", "HttpContract", "HttpRig", "Rig"]
