import pytest

from memspool.testing import ContractWithDeleteTool, HttpContract
from support.honcho_fake import HonchoRig


class TestContract(ContractWithDeleteTool, HttpContract):
    @pytest.fixture
    def rig(self, honcho):
        return HonchoRig(honcho)
