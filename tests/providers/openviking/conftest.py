import pytest

from support.openviking_fake import FakeViking


@pytest.fixture
def viking(make_bench):
    """Depends on the homes so as to close first."""
    with FakeViking() as fake:
        yield fake


@pytest.fixture
def connect(make_bench, home, viking):
    def connect(home=home, **variables):
        variables = {"endpoint": viking.url, **variables}
        home.write(".env", "".join(f"OPENVIKING_{k.upper()}={v}\n" for k, v in variables.items()))
        return make_bench(
            home.configure(provider="openviking", recall_history=False, recall_wait=30)
        )

    return connect


@pytest.fixture
def bench(connect):
    return connect()


@pytest.fixture
def session(bench):
    return bench.client.session("s")


@pytest.fixture
def call(bench, session):
    bench.serve()
    return lambda name, **arguments: session.call_tool(f"viking_{name}", arguments)
