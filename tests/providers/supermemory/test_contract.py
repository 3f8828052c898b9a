import pytest

from memspool.testing import ContractWithDeleteTool, HttpContract
from support.supermemory_fake import SupermemoryRig


@pytest.fixture
def rig(fake):
    return SupermemoryRig(fake)


class TestContract(ContractWithDeleteTool):
    pass


class TestHttpContract(HttpContract):
    pass
