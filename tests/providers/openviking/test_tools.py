import pytest

from support.openapi import check_traffic
from support.openviking_fake import MEMORIES, MISFILED, error, ok
from support.server import LOSE_REPLY

OLD = f"{MISFILED}/preferences/mem_0123456789ab.md"
PAGE = "https://docs.example/guide.html"


def adds_resource(request):
    return request.route == "/resources"


def shape(schema):
    parameters = schema["parameters"]
    fields = {n: {**f, "description": ""} for n, f in parameters["properties"].items()}
    return schema["name"], fields, parameters["required"]


def test_the_tools_are_those_of_hermes(bench):
    stock = pytest.importorskip("plugins.memory.openviking", reason="needs hermes-agent")
    theirs = stock.OpenVikingMemoryProvider().get_tool_schemas()
    assert list(map(shape, bench.client.tools())) == list(map(shape, theirs))


def test_remember_search_read_forget(call, viking):
    [uri] = call("remember", content="Rex is a dog", category="Entity")["uris"]
    assert uri.startswith(f"{MEMORIES}/entities/")
    for mode, route in (("fast", "/search/find"), ("deep", "/search/search")):
        [hit] = call("search", query="dog", mode=mode, limit="500")["results"]
        assert (hit["uri"], hit["type"], hit["abstract"]) == (uri, "memory", "Rex is a dog")
        assert (viking.requests[-1].route, viking.requests[-1].body["limit"]) == (route, 100)
    assert call("read", uri=uri, level="abstract")["content"] == "Rex is a dog"
    assert call("forget", uri=uri) == {"status": "deleted", "uri": uri}
    assert "not found" in call("forget", uri=uri)["error"]


def test_levels_and_batches_of_reading(call, viking):
    viking.files["viking://resources/a/long.md"] = "x" * 9000
    long = "viking://resources/a/long.md"
    read = [call("read", uri=long, level=level) for level in ("abstract", "overview", "full")]
    assert [(len(r["content"]), r["truncated"]) for r in read] == [
        (1200, True),
        (4000, True),
        (8000, True),
    ]
    assert "abstract" in call("read", uri="viking://resources/a", level="abstract")["content"]
    assert "overview" in call("read", uri="viking://resources/a/.overview.md")["content"]
    several = call("read", uri=[long, long, "viking://x", "viking://y", "viking://z"], level="full")
    assert len(several["results"][0]["content"]) == 2500
    assert ["error" in each for each in several["results"]] == [False, True, True]
    assert several["truncated"]


def test_browsing_takes_the_spellings_without_a_user(call, viking):
    viking.files |= {f"viking://user/default/memories/events/{n}.md": "x" for n in range(60)}
    for path in ("viking://user/memories/", "viking://~/memories"):
        [entry] = call("browse", action="list", path=path)["entries"]
        assert (entry["name"], entry["type"]) == ("events", "dir")
    tree = call("browse", action="tree")
    assert (len(tree["entries"]), tree["truncated"]) == (50, True)
    assert call("browse", action="stat", path="viking://~/memories/events/1.md")["isDir"] is False


def test_what_hermes_misfiled_is_recalled_found_read_and_forgotten(call, session, viking):
    viking.files |= {OLD: "The cat is called Miso", "viking://resources/cat.md": "A cat manual"}
    assert session.prefetch("What is the cat called?") == "Remembered:\n- The cat is called Miso"
    for scope in (None, "viking://~", f"{MEMORIES}/preferences", "viking://user/peers/hermes"):
        hit = call("search", query="cat called", scope=scope)["results"][0]
        assert (hit["uri"], hit["type"], hit["abstract"]) == (OLD, "memory", viking.files[OLD])
    assert call("read", uri=OLD)["content"] == "The cat is called Miso"
    assert call("forget", uri=OLD)["status"] == "deleted"
    assert session.prefetch("What is the cat called?") == ""


@pytest.mark.parametrize(
    "uri",
    [
        MEMORIES,
        f"{MEMORIES}/preferences/.overview.md",
        f"{MEMORIES}/../../../resources/a.md",
        f"{MEMORIES}/a.md?recursive=true",
        "viking://resources/memories/a.md",
        "/memories/a.md",
    ],
)
def test_forget_takes_nothing_but_a_memory_file(session, viking, uri):
    assert "uri: should be" in session.call_tool("viking_forget", {"uri": uri})["error"]


def test_a_forbidden_place_is_the_models_mistake_and_a_root_key_is_not(connect, viking):
    viking.keys = {"the-key": "ann"}
    bench = connect(api_key="the-key").serve()
    call, others = bench.client.session("s").call_tool, {"uri": "viking://user/bob/memories/a.md"}
    assert "Access denied" in call("viking_read", others)["error"]
    assert "Access denied" in call("viking_forget", others)["error"]
    assert bench.client.status()["healthy"]
    viking.keys["the-key"] = None
    assert "not the root key" in call("viking_read", others)["error"]


def test_a_resource_whose_reply_was_lost_is_there_once(bench, session, viking, tmp_path):
    note = tmp_path / "my note.md"
    note.write_text("The boat is green")
    session.call_tool("viking_add_resource", {"url": str(note), "wait": True, "timeout": 30})
    note.unlink()
    viking.fail(LOSE_REPLY, when=adds_resource)
    assert bench.drain()
    first, second = viking.resources
    assert first["to"] == second["to"]
    assert first["to"].startswith("viking://resources/my_note-")
    assert list(viking.files.values()) == ["The boat is green"]


def test_a_resource_goes_where_the_model_or_the_server_says(bench, session, viking):
    private = ok({"effective": {"resource_uri": "viking://user/default/resources"}})
    viking.fail(private, when=lambda request: "add-locations" in request.route)
    for place in ({}, {"parent": "viking://resources/docs/"}, {"to": "viking://~/resources/g"}):
        session.call_tool("viking_add_resource", {"url": PAGE, "reason": "To learn", **place})
    assert bench.drain()
    assert [body["to"].partition("-")[0] for body in viking.resources] == [
        "viking://user/default/resources/guide",
        "viking://resources/docs/guide",
        "viking://user/default/resources/g",
    ]
    assert {(body["path"], body["reason"]) for body in viking.resources} == {(PAGE, "To learn")}


def test_a_resource_that_cannot_be_parsed_says_so(call, viking):
    viking.extraction = "failed"
    assert call("add_resource", url=PAGE, wait=True) == {"error": "the model said no"}


@pytest.mark.parametrize("status", [400, 401, 403, 502, 503])
def test_a_source_that_fails_holds_up_no_other_write(bench, session, viking, status):
    reply = error(status, "FETCH", "the site is down")
    viking.fault = lambda request: reply if adds_resource(request) else None
    session.call_tool("viking_add_resource", {"url": PAGE})
    session.mirror("add", "user", "Likes figs")
    assert bench.drain()
    assert viking.memories() == ["Likes figs"]
    assert "the site is down" in bench.home.sql("SELECT result FROM deliveries ORDER BY id")[0][0]


def test_a_resource_waits_for_a_busy_server(bench, session, viking):
    busy = [error(429, "RESOURCE_EXHAUSTED"), error(409, "CONFLICT")] * 3
    viking.fail(*busy, when=adds_resource)
    session.call_tool("viking_add_resource", {"url": PAGE})
    assert bench.drain()
    assert list(viking.files.values()) == ["A page"]


def test_a_url_with_a_password_is_refused_not_sent_mangled(session):
    answer = session.call_tool("viking_add_resource", {"url": "https://me:s3cret99@docs.example/a"})
    assert "credential" in answer["error"]


@pytest.mark.parametrize(
    ("variables", "recalled"),
    [
        ({}, ["cat food bowl", "cat food"]),
        ({"recall_limit": '"1.0"'}, ["cat food bowl"]),
        ({"recall_score_threshold": 7}, ["cat food bowl"]),
        (
            {"recall_resources": "Yes"},
            ["cat food bowl", "cat food", "A summary. (more at viking://resources/cat.md)"],
        ),
    ],
)
def test_recall_follows_its_settings(connect, viking, variables, recalled):
    texts = {"a": "cat food", "b": "cat food bowl", "c": "cat food", ".overview": "cat food gone"}
    viking.files |= {f"{MEMORIES}/{name}.md": text for name, text in texts.items()}
    viking.files["viking://resources/cat.md"] = "cat"
    session = connect(**variables).serve().client.session("s")
    assert session.prefetch("cat food bowl").split("\n- ")[1:] == recalled


def test_recall_does_without_the_servers_model(call, session, viking):
    viking.files[f"{MEMORIES}/a.md"] = "The cat is called Miso"
    viking.fault = lambda request: 500 if request.route == "/search/search" else None
    assert "Miso" in session.prefetch("What is the cat called?")


def test_requests_and_the_fake_follow_the_servers_openapi(bench, session, viking, tmp_path):
    (tmp_path / "note.md").write_text("A note")
    viking.fail(LOSE_REPLY)
    session.sync_turn("The cat is grey", "Nice")
    session.end()
    assert bench.drain()
    session.call_tool("viking_add_resource", {"url": str(tmp_path / "note.md"), "wait": True})
    session.mirror("add", "user", "Likes figs")
    session.mirror("remove", "user", old_text="figs")
    assert bench.drain()
    bench.serve()
    assert "grey" in session.prefetch("Is the cat grey?")
    session.call_tool("viking_search", {"query": "cat", "scope": "viking://~"})
    for action in ("list", "tree"):
        session.call_tool("viking_browse", {"action": action})
    for level in ("abstract", "overview"):
        session.call_tool("viking_read", {"uri": "viking://resources", "level": level})
    assert len(check_traffic("openviking", viking)) == 20


def test_a_worker_opens_no_path_that_a_job_names(bench, session, viking, tmp_path):
    (tmp_path / "note.md").write_text("A note")
    session.call_tool("viking_add_resource", {"url": str(tmp_path / "note.md")})
    bench.home.sql("UPDATE events SET payload = json_remove(payload, '$.file_base64')")
    assert bench.drain()
    assert (bench.client.status()["dead"], viking.requests) == (1, [])
