"""docker-compose.yml: what it declares, and its very commands at work."""

import json
import re
import secrets
from contextlib import closing

import pytest
import redis

from support.compose import DOCKERFILE, ROOT, Services, config
from support.monitor import Samples, fetch, flower_tasks
from support.waiting import until

pytestmark = pytest.mark.slow

PASSWORDS = ("POSTGRES_PASSWORD", "REDIS_PASSWORD", "MEMSPOOL_FLOWER_PASSWORD")
SECRETS = (*PASSWORDS, "MEMSPOOL_API_TOKEN")


@pytest.fixture
def filled_in(tmp_path):
    return {name: secrets.token_hex(24) for name in SECRETS} | {"HERMES_ROOT": tmp_path / "root"}


def configured(tmp_path, values):
    text = (ROOT / ".env.example").read_text()
    for name, value in values.items():
        text = text.replace(f"\n{name}=\n", f"\n{name}={value}\n")
    (tmp_path / "compose.env").write_text(text)
    return config(tmp_path / "compose.env")


@pytest.mark.parametrize("missing", PASSWORDS)
def test_no_password_has_a_default(tmp_path, filled_in, missing):
    del filled_in[missing]
    done = configured(tmp_path, filled_in)
    assert done.returncode != 0
    assert missing in done.stderr


def test_an_env_file_that_knows_nothing_of_the_api_starts_the_rest(tmp_path, filled_in):
    del filled_in["MEMSPOOL_API_TOKEN"]
    (tmp_path / "compose.env").write_text("".join(f"{k}={v}\n" for k, v in filled_in.items()))
    services = json.loads(config(tmp_path / "compose.env").stdout)["services"]
    assert set(services) == {"postgres", "redis", "worker", "flower"}


def test_ports_are_on_loopback_and_nothing_of_ours_runs_as_root(tmp_path, filled_in):
    services = json.loads(configured(tmp_path, filled_in).stdout)["services"]
    ports = {name: [p["host_ip"] for p in s.get("ports", ())] for name, s in services.items()}
    published = ("postgres", "redis", "flower", "api")
    assert ports == {"worker": []} | {name: ["127.0.0.1"] for name in published}
    assert services["postgres"]["volumes"][0]["type"] == "volume"
    assert services["worker"]["user"] == "1000:1000"
    assert re.findall(r"^USER (.*)", DOCKERFILE, re.M) == ["1000"]
    for service in services.values():
        arguments = str([service["command"], service["healthcheck"]["test"]])
        assert not any(filled_in[name] in arguments for name in SECRETS)


def test_its_commands_deliver_for_two_profiles_and_its_checks_tell_the_truth(
    tmp_path, filled_in, make_home, mem0, monkeypatch
):
    homes = [make_home(name).use_mem0(mem0) for name in ("root", "root/profiles/work")]
    declared = json.loads(configured(tmp_path, filled_in).stdout)["services"]
    with closing(Services(declared, tmp_path)) as fleet:
        assert not any(map(fleet.healthy, declared))
        fleet.up("postgres", "redis")
        fleet.up("worker-1", "worker-2", "flower", "api")
        with pytest.raises(redis.AuthenticationError):
            redis.Redis("127.0.0.1", fleet.port("redis", 6379)).ping()
        port = fleet.port("flower", 5555)
        login = {"auth": ("memspool", filled_in["MEMSPOOL_FLOWER_PASSWORD"])}
        worker = until(lambda: fetch(port, "/workers?json=1", **login).json()["data"])[0]

        for name in ("MEMSPOOL_DATABASE_URL", "MEMSPOOL_REDIS_URL"):
            monkeypatch.setenv(name, fleet.environment("worker")[name])
        mem0.fail(503)
        clients = [home.client() for home in homes]
        for number, client in enumerate(clients):
            client.session("s").sync_turn(f"private question {number}", "private answer")
            assert client.flush(60)
        assert sorted(mem0.texts()) == ["private question 0", "private question 1"]

        until(lambda: "'work'" in str(flower_tasks(port, **login)))
        paths = ["/", "/tasks", "/broker", "/metrics", "/api/tasks", "/api/workers?refresh=1"]
        paths += [f"/worker/{worker['hostname']}"]
        until(lambda: fetch(port, paths[-1], **login).is_success)  # it gives a worker a second
        paths += [f"/task/{t['uuid']}" for t in flower_tasks(port, **login) if t.get("worker")]
        assert {fetch(port, path).status_code for path in paths} == {401}
        pages = [fetch(port, path, **login).raise_for_status().text for path in paths]

        for text in (pages[3], fetch(fleet.port("worker-2", 9555), "/metrics").text):
            metric = Samples(text)
            assert metric("workers", profile="work") == 2
            assert metric("delivery_lag_seconds_count", profile="work", provider="mem0") == 1

        def api(path, **body):
            signed = {"Authorization": f"Bearer {filled_in['MEMSPOOL_API_TOKEN']}"}
            answer = fetch(fleet.port("api", 8765), path, "POST", json=body, headers=signed)
            return answer.raise_for_status()

        outages = ("redis", "postgres")
        for outage in outages:
            fleet.stop(outage)
            until(lambda: not fleet.healthy("worker-1"))
            assert fetch(fleet.port("worker-1", 9555), "/livez").status_code == 200
            pages += [fetch(port, path, **login).text for path in ("/broker", "/metrics")]
            assert fleet.healthy("api") is (outage == "redis")
            api("/v1/sessions/h/turns", user=f"private question without {outage}", assistant="Ok.")
            fleet.up(outage)
            until(lambda: fleet.healthy("worker-1"))
        until(lambda: mem0.texts()[2:] == [f"private question without {n}" for n in outages])
        assert Samples(pages[-1])("journal_up") == 0
        until(lambda: "reading the broker" in fleet.log("flower").rpartition("redis_url fails")[2])
        clients[1].session("s").mirror("add", "user", "private note")
        done = {"name": "memspool.mirror_write", "state": "SUCCESS"}.items()
        until(lambda: any(done <= task.items() for task in flower_tasks(port, **login)))

        ours = ("worker-1", "worker-2", "flower", "api")
        assert [fleet.stop(name) for name in ours] == [0, 0, 0, 0]
        logs = [json.loads(line) for name in ours for line in fleet.log(name).splitlines()]
    assert any(line.get("event") and "503" in line["message"] for line in logs)
    for secret in ("private question", *(filled_in[name] for name in SECRETS)):
        assert secret not in str([pages, logs])
