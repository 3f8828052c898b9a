import json
import re

import pytest

from memspool.cli.doctor.context import DoctorContext
from memspool.cli.doctor.home import other_profiles

KEY = "k3y-" + "aB3dE5gH7j" * 3


def config(provider, **more):
    return json.dumps({"memory": {"memspool": {"provider": provider}}, **more})


def facts_in(path):
    return {
        "config.yaml": config("holographic", plugins={"hermes-memory-store": {"db_path": path}})
    }


def mem0_library(collection):
    store = {"config": {"url": f"http://me:{KEY}@127.0.0.1:9", "collection_name": collection}}
    return {"mem0.json": json.dumps({"mode": "oss", "oss": {"vector_store": store}})}


# The files of a profile and of its clone, and those that follow the cure.
CASES = [
    ("holographic", facts_in("~/facts.db"), facts_in("facts.db")),
    ("mem0", {".env": f"MEM0_API_KEY={KEY}"}, {"mem0.json": '{"user_id": "work"}'}),
    ("mem0", mem0_library("one"), mem0_library("two")),
    ("hindsight", {}, {"hindsight/config.json": '{"bank_id": "work"}'}),
    ("openviking", {".env": f"OPENVIKING_API_KEY={KEY}"}, {".env": "OPENVIKING_USER=work"}),
    ("retaindb", {".env": "RETAINDB_PROJECT=one"}, {".env": "RETAINDB_PROJECT=two"}),
    ("honcho", {"honcho.json": '{"workspace": "one"}'}, {"honcho.json": '{"workspace": "two"}'}),
    ("supermemory", {}, {"supermemory.json": '{"container_tag": "hermes-{identity}"}'}),
    ("memori", {}, {"memori.json": '{"projectId": "work"}'}),
]


@pytest.fixture
def homes(make_home):
    return make_home("home"), make_home("home/profiles/work")


def write(home, provider, files):
    for name, text in {"config.yaml": config(provider), **files}.items():
        (home.path / name).parent.mkdir(exist_ok=True)
        home.write(name, text)


def warnings(home):
    findings = list(other_profiles(DoctorContext(home.path, None, 1)))
    assert KEY not in str(findings)
    return " ".join(each.message for each in findings if each.level != "ok")


@pytest.mark.parametrize(("provider", "cloned", "apart"), CASES)
def test_a_clone_shares_its_store_until_it_is_given_its_own(homes, provider, cloned, apart):
    default, work = homes
    for home in homes:
        write(home, provider, cloned)
    assert re.match(
        f"The profile work has the same {provider} store.*memories.$", warnings(default)
    )
    assert "The profile default has" in warnings(work)
    write(work, provider, apart)
    assert warnings(default) == ""


def test_byterover_is_shared_only_through_a_link(homes):
    default, work = homes
    for home in homes:
        write(home, "byterover", {})
    assert warnings(default) == ""
    (work.path / "byterover").symlink_to(default.path / "byterover")
    assert "same byterover store" in warnings(default)


def test_a_bank_named_after_the_profile_is_not_shared(homes):
    for home in homes:
        write(home, "hindsight", {"hindsight/config.json": '{"bank_id_template": "h-{profile}"}'})
    assert warnings(homes[0]) == ""


def test_the_variables_that_hermes_loaded_are_not_the_other_profiles(homes, monkeypatch):
    default, work = homes
    write(default, "mem0", {".env": "MEM0_USER_ID=me"})
    write(work, "mem0", {})
    monkeypatch.setenv("MEM0_USER_ID", "me")
    assert warnings(default) == ""


def test_other_keys_may_be_other_accounts(homes):
    for number, home in enumerate(homes):
        write(home, "mem0", {".env": f"MEM0_API_KEY={KEY}{number}"})
    assert "unless their keys belong to different accounts" in warnings(homes[0])


def test_one_journal_under_one_name(homes):
    for home in homes:
        own = {"profile": "ada", "database_url": f"postgresql://me:{KEY}@127.0.0.1:9/memory"}
        home.write("config.yaml", json.dumps({"memory": {"memspool": own}}))
    assert "the same journal, under the same name (ada)" in warnings(homes[0])
