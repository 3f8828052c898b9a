import pytest

from memspool.testing import ContractWithDeleteTool, HttpContract
from support.retaindb_fake import RetainDBRig


@pytest.fixture
def rig(retaindb):
    return RetainDBRig(retaindb)


class TestContract(ContractWithDeleteTool):
    pass


class TestHttpContract(HttpContract):
    pass
