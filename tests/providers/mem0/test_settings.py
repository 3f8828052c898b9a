"""The choice of mode, the `oss` block and set-up. tests/real runs the library itself."""

import codecs
import json
import subprocess
import sys

import pytest

from memspool.config.installation import extra_command
from memspool.config.profile import Profile
from memspool.errors import SettingsError
from memspool.providers.mem0 import Mem0
from memspool.providers.mem0.settings import load_library_settings

OSS = {
    "llm": {"provider": "openai", "config": {"model": "big", "api_base": "http://llm/v1"}},
    "embedder": {"provider": "ollama", "config": {"model": "small", "embedding_dims": 768}},
    "vector_store": {"provider": "qdrant", "config": {"path": "~/.hermes/mem0_qdrant"}},
}


def provider(home):
    return Mem0(Profile.load(home.path))


def library(home):
    return load_library_settings(Profile.load(home.path).files)


def use_oss(home, **blocks):
    home.write("mem0.json", json.dumps({"mode": "oss", "oss": OSS | blocks}))
    return home


def set_up(home, **given):
    """Answer as `memspool setup` does: what is not given keeps its default."""
    profile, answers = Profile.load(home.path), {}
    for question in Mem0.questions(profile):
        if question.when(answers):
            value = given.pop(question.key, None if question.secret else question.default)
            answers |= {question.key: value} if value else {}
    assert not given
    return Mem0.save(profile, answers)


@pytest.mark.parametrize(
    ("dotenv", "file", "backend"),
    [
        ("", {}, "platform"),
        ("MEM0_HOST=http://h", {"mode": "platform"}, "server"),
        ("MEM0_MODE=oss", {"host": "http://h"}, "oss"),
        ("MEM0_MODE=oss", {"mode": "platform", "host": ""}, "platform"),
    ],
)
def test_oss_beats_a_host_which_beats_the_platform(home, dotenv, file, backend):
    home.write(".env", dotenv)
    home.write("mem0.json", json.dumps(file))
    assert provider(home).settings.backend == backend


def test_the_tools_have_hermess_names_and_parameters():
    stock = pytest.importorskip("plugins.memory.mem0").Mem0MemoryProvider().get_tool_schemas()

    def shape(schema):
        fields = schema["parameters"]["properties"]
        return {name: f["type"] for name, f in fields.items()}, schema["parameters"]["required"]

    ours = {tool.name: shape(tool.schema()) for tool in Mem0.tools if tool.name != "mem0_list"}
    assert ours == {schema["name"]: shape(schema) for schema in stock}


def test_a_messy_oss_block_reads_as_a_clean_one(home, tmp_path):
    clean = library(use_oss(home)).blocks
    assert clean["llm"].config == {"model": "big", "openai_base_url": "http://llm/v1"}
    assert library(home).qdrant_path == str(tmp_path / "user/.hermes/mem0_qdrant")
    embedder = {"Provider": " Ollama", "Config": {"MODEL": "small ", "Embedding_Dims": "768"}}
    messy = {"Mode": "OSS", "OSS": {"LLM": OSS["llm"], "Embedder": embedder}}
    messy["OSS"]["Vector_Store"] = {"config": {"path": "~/.hermes/mem0_qdrant", "url": ""}}
    home.write(
        "mem0.json", codecs.BOM_UTF8 + json.dumps(messy, indent=1).replace("\n", "\r\n").encode()
    )
    assert library(home).blocks == clean


@pytest.mark.parametrize(
    ("block", "said"),
    [
        ("openai", "mem0.json: oss.llm must hold keys"),
        ({"config": {"max_tokens": "many"}}, "mem0.json: oss.llm.config.max_tokens should be a"),
        ({"config": {"temperature": "nan"}}, "mem0.json: oss.llm.config.temperature should be a"),
        ({"config": {"enable_vision": "perhaps"}}, "enable_vision should be true or false"),
    ],
)
def test_a_wrong_value_names_its_file_and_key(home, block, said):
    with pytest.raises(SettingsError, match=said):
        provider(use_oss(home, llm=block))


@pytest.mark.parametrize(
    ("store", "local"),
    [
        (OSS["vector_store"], True),
        ({"provider": "qdrant", "config": {"url": "http://q", "path": "unused"}}, False),
        ({"provider": "pgvector", "config": {"host": "db"}}, False),
    ],
)
def test_only_a_store_in_files_is_tied_to_one_worker(home, store, local):
    assert provider(use_oss(home, vector_store=store)).local is local


def test_keys_in_the_oss_block_are_kept_out_of_the_journal(home):
    store = {"provider": "pgvector", "config": {"password": "correct horse battery"}}
    client = use_oss(home, vector_store=store).configure(provider="mem0", autostart=False).client()
    client.session("s").sync_turn("It is correct horse battery", "Noted")
    assert "horse" not in home.turns()[0][0]


def test_the_library_gets_the_homes_keys_no_telemetry_and_no_detour(home, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "the worker's")
    home.write(".env", "OPENAI_API_KEY=ours\nOPENROUTER_API_KEY=other\nMEM0_TELEMETRY=true\n")
    seen = library(use_oss(home)).environment()
    assert (seen["OPENAI_API_KEY"], seen["MEM0_TELEMETRY"]) == ("ours", "False")
    assert "OPENROUTER_API_KEY" not in seen
    without_url = library(use_oss(home, llm={"provider": "openai"}))
    assert without_url.environment()["OPENROUTER_API_KEY"] == "other"


def test_a_missing_library_holds_the_work_and_names_the_extra(make_bench, home, monkeypatch):
    (home.path / "mem0.py").write_text("raise ModuleNotFoundError('No module named mem0')")
    monkeypatch.setenv("PYTHONPATH", ":".join([str(home.path), *sys.path]))
    bench = make_bench(use_oss(home).configure(provider="mem0"))
    bench.client.session("s").sync_turn("Hello", "Hi")
    bench.sweep()
    assert bench.attempts() == ["misconfigured"]
    assert extra_command("mem0") in bench.client.status()["last_error"]


def test_an_agent_imports_neither_the_library_nor_an_http_client(home):
    program = (
        "import sys, memspool; memspool.Client(sys.argv[1]).tools()[4];"
        "assert not {'mem0', 'httpx'} & set(sys.modules)"
    )
    use_oss(home).configure(provider="mem0", autostart=False)
    subprocess.run([sys.executable, "-c", program, home.path], check=True)


def test_set_up_for_the_platform_leaves_nothing_that_would_beat_it(home):
    home.write(".env", "MEM0_HOST=http://old\nMEM0_MODE=oss\nOTHER=kept\n")
    home.write("mem0.json", '{"Host": "http://older", "api_key": "stale", "note": "kept"}')
    changed = set_up(home, mode="platform", api_key="fresh", rerank="true")
    settings = provider(home).settings
    assert (settings.backend, settings.api_key, settings.rerank) == ("platform", "fresh", True)
    assert [path.read_text().count("kept") for path in changed] == [1, 1]
    assert "fresh" not in (home.path / "mem0.json").read_text()
    assert set_up(home) == []


def test_set_up_says_when_the_environment_would_beat_it(home, monkeypatch):
    monkeypatch.setenv("MEM0_HOST", "http://exported")
    with pytest.raises(SettingsError, match="MEM0_HOST in the environment"):
        set_up(home, mode="platform", api_key="fresh")
    assert list(home.path.iterdir()) == []


def test_set_up_for_a_server(home):
    set_up(use_oss(home), mode="server", host="http://h", user_id="ann")
    settings = provider(home).settings
    assert (settings.backend, settings.host, settings.user_id) == ("server", "http://h", "ann")


def test_set_up_for_the_library_gives_a_new_profile_its_own_store(home):
    set_up(home, mode="oss", openai_api_key="sk-fresh")
    assert library(home).qdrant_path == str(home.path / "mem0_qdrant")
    assert library(home).environment()["OPENAI_API_KEY"] == "sk-fresh"
    validate = pytest.importorskip("plugins.memory.mem0._oss_providers").validate_oss_config
    assert validate(json.loads((home.path / "mem0.json").read_text())["oss"]) == []


def test_set_up_keeps_what_was_set_by_hand(home):
    use_oss(home, llm={"provider": "anthropic", "config": {"temperature": 0.3}})
    before = library(home).blocks
    set_up(home)
    assert library(home).blocks == before


def test_set_up_drops_the_settings_of_a_provider_or_model_that_is_replaced(home):
    set_up(use_oss(home), llm="ollama", ollama_embedder="other", vector_store="pgvector")
    assert {name: block.config for name, block in library(home).blocks.items()} == {
        "llm": {"model": "llama3.1:8b"},
        "embedder": {"model": "other"},
        "vector_store": {
            "host": "localhost",
            "port": 5432,
            "dbname": "postgres",
            "user": "postgres",
        },
    }
