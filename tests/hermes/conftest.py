import pytest

from memspool.hermes.install import install
from support.hermes import Hermes, Recorded, script
from support.model import Model


@pytest.fixture(autouse=True)
def _hermes_is_installed():
    pytest.importorskip("hermes_cli", reason="needs hermes-agent 0.19.0, on Python 3.11 to 3.13")


@pytest.fixture
def model():
    with Model(script) as model:
        yield model


@pytest.fixture
def make_hermes(model):
    """Hermes in a home, with Memspool installed."""

    def make(home, **config):
        hermes = Hermes(home, model, **config)
        install(home.path)
        return hermes

    return make


@pytest.fixture
def chat(home):
    recorded = Recorded(home)
    yield recorded
    recorded.state.close()


@pytest.fixture
def start(make_home, monkeypatch):
    """Starts Hermes's own MemoryManager in a home, as its agent does."""
    from agent.memory_manager import MemoryManager
    from plugins.memory import load_memory_provider

    from memspool.hermes.runtimes import discard_runtime

    started = []

    def start(home, session_id="s", **facts):
        install(home.path)
        monkeypatch.setenv("HERMES_HOME", str(home.path))
        manager = MemoryManager()
        manager.plugin = load_memory_provider("memspool")
        manager.add_provider(manager.plugin)
        manager.initialize_all(
            session_id, **{"platform": "cli", "agent_context": "primary", **facts}
        )
        started.append((home, manager))
        return manager

    yield start
    for home, manager in started:
        manager.shutdown_all()
        discard_runtime(home.path)
