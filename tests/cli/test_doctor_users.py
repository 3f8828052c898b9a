"""What `doctor` says about keeping users apart."""

import json

import pytest

from memspool.hermes import interpreter
from memspool.hermes.install import install
from memspool.providers.registry import provider_class
from support.command import run


@pytest.fixture
def declare(monkeypatch):
    """Gives the default provider's class these answers, whatever its own are."""
    monkeypatch.setattr(interpreter, "check", lambda hermes: interpreter.Verdict(note="Not run."))

    def declare(cannot_isolate=None, shared_by_default=True):
        provider = provider_class("holographic")
        monkeypatch.setattr(provider, "cannot_isolate", cannot_isolate)
        monkeypatch.setattr(provider, "shared_by_default", shared_by_default)

    declare()
    return declare


def finding(bench):
    (bench.home.path / "config.yaml").chmod(0o600)
    bench.serve(deliveries=False)
    findings = json.loads(run(bench.home, "doctor", "--json").stdout)["findings"]
    [found] = [each for each in findings if each["check"] == "users"]
    return f"{found['level']}: {found['message']} {found['cure']}"


def two_users_speak(bench):
    for user in ("u1", "u2"):
        bench.client.session("s", user).sync_turn("Hello", "x")


@pytest.fixture
def bench(make_bench, home, declare):
    return make_bench(home)


def test_a_provider_that_cannot_keep_users_apart(bench, declare):
    declare("its settings fix one user id; remove user_id from them")
    assert finding(bench).startswith("ok: All users share their memories at holographic, as its")
    two_users_speak(bench)
    assert finding(bench).startswith("warning: ")
    assert finding(bench).endswith("fix one user id. Remove user_id from them.")


def test_isolation_that_was_asked_for_and_cannot_be_had(bench, home, declare):
    declare("it has one store")
    home.configure(isolate_users=True)
    assert finding(bench).startswith("warning: All users share")


def test_a_store_that_stock_hermes_shares(bench, home, declare):
    assert finding(bench).startswith("ok: Each named user")
    install(home.path)
    assert finding(bench).startswith("ok: The users of a Hermes gateway share one holographic")
    two_users_speak(bench)
    assert finding(bench).startswith("warning: The users of a Hermes gateway")
    assert "isolate_users to true" in finding(bench)
    declare(shared_by_default=False)
    assert finding(bench).startswith("ok: Each named user")


@pytest.mark.parametrize(
    ("isolate", "said"), [(True, "Each named user"), (False, "With isolate_users: false, all")]
)
def test_the_setting(bench, home, isolate, said):
    home.configure(isolate_users=isolate)
    install(home.path)
    two_users_speak(bench)
    assert finding(bench).startswith(f"ok: {said}")
