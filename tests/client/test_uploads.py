import io
import os
import zipfile

import pytest

from memspool.events import Kind, ToolUse, decode, encode

KEY = "made-up-key-0123456789abcdefXYZ"
PEM = f"-----BEGIN PRIVATE KEY-----\n{'QUJD' * 16}\n-----END PRIVATE KEY-----\n"


@pytest.fixture
def work(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return tmp_path / "work"


@pytest.fixture
def upload(home, work):
    home.write(".env", f"SOME_API_KEY={KEY}\n")
    client = home.configure(provider="openviking", autostart=False, max_event_bytes=40_000).client()
    return lambda url: client.session("s").call_tool("viking_add_resource", {"url": str(url)})


def journaled(home):
    return [decode(Kind.TOOL, payload) for (payload,) in home.sql("SELECT payload FROM events")]


def put(path, content="text"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def test_the_bytes_reach_the_journal_as_they_are(upload, home, work):
    content = b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 8 + b"password=hunter22"
    path = put(work / "sk-A1b2C3d4E5f6G7h8I9j0K1" / "a b.png", content)
    for spelling in (path, path.as_uri(), path.relative_to(work)):
        assert upload(spelling)["status"] == "queued"
    assert [(u.file_name, u.file_bytes, u.zipped) for u in journaled(home)] == [
        ("a b.png", content, None)
    ] * 3


def test_a_call_without_a_file_is_stored_as_it_always_was():
    row = '{"v":1,"name":"t","arguments":{"a":1}}'
    assert decode(Kind.TOOL, row) == ToolUse("t", {"a": 1})
    assert encode(ToolUse("t", {"a": 1})) == row


@pytest.mark.parametrize(
    "name", [".env", ".ENV.local", "prod.env", ".netrc", "id_rsa", ".ssh/notes", ".aws/config"]
)
def test_a_credential_file_is_refused_also_through_a_link(upload, home, work, name):
    (work / "notes.md").symlink_to(put(work / "in" / name))
    assert "credentials" in upload(work / "in" / name)["error"]
    assert "credentials" in upload("notes.md")["error"]
    assert journaled(home) == []


def test_the_homes_own_files_are_refused_under_any_name(upload, home, work):
    assert upload(put(home.path / "cache" / "paper.md"))["status"] == "queued"
    os.link(home.path / "config.yaml", work / "notes.md")
    for path in (work / "notes.md", home.journal, put(home.path / "profiles/a/config.yaml")):
        assert "credentials" in upload(path)["error"]


@pytest.mark.parametrize("content", [PEM, f"My key is {KEY}"])
def test_a_file_that_holds_a_key_is_refused(upload, work, content):
    assert "credentials" in upload(put(work / "notes.md", content))["error"]


def test_an_archive_with_a_credential_file_is_refused(upload, work):
    with zipfile.ZipFile(work / "app.zip", "w") as archive:
        archive.writestr("app/.env", "A=1")
    assert "credentials" in upload("app.zip")["error"]


def test_a_directory_is_packed_without_credentials_and_links(upload, home, work, tmp_path):
    for name in ("a.md", "sub/b.md", ".env.example", "sub/.env", ".git/config"):
        put(work / name)
    put(work / "key.txt", PEM)
    (work / "link.md").symlink_to(put(tmp_path / "outside" / "c.md"))
    (work / "linked").symlink_to(tmp_path / "outside")
    os.mkfifo(work / "pipe")
    left_out = {entry.partition(" ")[0] for entry in upload(".")["left_out"]}
    assert left_out == {"sub/.env", ".git", "key.txt", "link.md", "linked", "pipe"}
    [use] = journaled(home)
    assert (use.file_name, use.zipped) == ("work", True)
    packed = zipfile.ZipFile(io.BytesIO(use.file_bytes))
    assert sorted(packed.namelist()) == [".env.example", "a.md", "sub/b.md"]


def test_the_size_limit_holds_for_files_and_directories(upload, home, work):
    assert upload(put(work / "big" / "a", os.urandom(29_000)))["status"] == "queued"
    assert home.sql("SELECT length(payload) <= 40000 FROM events") == [(1,)]
    assert "max_event_bytes" in upload(put(work / "b", os.urandom(31_000)))["error"]
    put(work / "big" / "b", os.urandom(5000))
    assert "max_event_bytes" in upload("big")["error"]


@pytest.mark.parametrize(
    "source", ["absent", "empty", "pipe", "loop", "a\0b", "~nobody-at-all/a", "file://far/a"]
)
def test_what_cannot_be_read_is_an_answer_and_no_job(upload, home, work, source):
    (work / "empty").mkdir()
    (work / "loop").symlink_to("loop")
    os.mkfifo(work / "pipe")
    assert "was not uploaded" in upload(source)["error"]
    assert journaled(home) == []


def test_a_job_is_shown_with_the_size_of_its_file(upload, home, work):
    job = upload(put(work / "guide.txt", "x" * 9000))["job"]
    shown = home.run("jobs", "show", str(job)).stdout
    assert "9000" in shown
    assert len(shown) < 2000
