"""A home that is moved away while a worker serves it."""

import pytest


@pytest.mark.parametrize("provider", ["holographic", "mem0"])
def test_it_is_not_created_again_and_is_served_when_it_returns(
    postgres, home, make_bench, mem0, monkeypatch, provider
):
    monkeypatch.setenv("MEMSPOOL_DATABASE_URL", postgres.database())
    context = make_bench(home.use_mem0(mem0) if provider == "mem0" else home).context
    context.keep_stores()
    moved = home.path.rename(home.path.with_name("moved"))

    context.refresh()
    context.keep_stores()
    assert context.usable_provider("byterover") is None
    assert not home.path.exists()
    assert (context.profile.settings.provider, context.listens) == (provider, False)

    moved.rename(home.path)
    context.refresh()
    context.keep_stores()
    assert (context.profile.settings.provider, context.listens) == (provider, True)
