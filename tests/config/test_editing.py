import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from memspool import SettingsError
from memspool.config.editing import update_env, update_json, update_yaml
from memspool.config.files import read_env
from memspool.config.yaml_editing import with_value


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", "a:\n  b: x\n"),
        ("# only a comment", "# only a comment\na:\n  b: x\n"),
        ("---\nc: 1\n# end\n", "---\nc: 1\na:\n  b: x\n# end\n"),
        ("{}\n", "a:\n  b: x\n"),
        ("a:  # none yet\nc: 1\n", "a:  # none yet\n  b: x\nc: 1\n"),
        ("a: {}\n", "a:\n  b: x\n"),
        ("a: null\n", "a:\n  b: x\n"),
        ("a:\n  b:\n  c: 1\n", "a:\n  b: x\n  c: 1\n"),
        ("A:\n    B: 'y'  # why\n", "a:\n    b: x  # why\n"),
        ("a:\n  c: |\n    text\n\nd: 1\n", "a:\n  c: |\n    text\n  b: x\n\nd: 1\n"),
        ("a:\n  c:\n  - 1\n  - 2", "a:\n  c:\n  - 1\n  - 2\n  b: x\n"),
        ("é: 🙂\na: {c: 1}\n", "é: 🙂\na: {b: x, c: 1}\n"),
        ("d: &d {c: 1}\na:\n  <<: *d\n", "d: &d {c: 1}\na:\n  <<: *d\n  b: x\n"),
        ("a: ~  # why\n# about c\nc: 1\n", "a:   # why\n  b: x\n# about c\nc: 1\n"),
        ("a:\n  c: 1\na:\n  b: y\n  b: z\n", "a:\n  c: 1\na:\n  b: y\n  b: x\n"),
        ("  a:\n    c: 1\n  d: 2\n", "  a:\n    c: 1\n    b: x\n  d: 2\n"),
        ("%YAML 1.1\n---\na: {c: no}\n...\n", "%YAML 1.1\n---\na: {b: x, c: no}\n...\n"),
    ],
)
def test_one_value_changes_and_nothing_else(before, after):
    assert with_value(before, ["a", "b"], "x", "file") == after


def test_spelling_survives_in_the_section_and_every_byte_outside_it():
    outside = "z:\n     - [\n       1,  # one\n       ]\nwrapped: some\n  words\n"
    values = ["no", "on", "1:30", "0755", "0o7", "1e3", "~", "True", "'no'", '"é"', "&k 1"]
    text = outside + "a:\n" + "".join(f"  k{n}: {each}  # {n}\n" for n, each in enumerate(values))
    text += "  alias: *k\n  list:\n    - 1\n"
    assert with_value(text, ["a", "b"], "x", "file") == text + "  b: x\n"


@pytest.mark.parametrize("value", ["no", "on", "1:30", "0755", "1e3", "null", "", False, 90, 0.5])
def test_a_new_value_means_the_same_to_pyyaml(value):
    read = yaml.safe_load(with_value("a: 1\n", ["a"], value, "file"))["a"]
    assert (read, type(read)) == (value, type(value))


def test_a_removal_keeps_the_comments_around_it():
    text = "a:\n  # first\n  m:\n    b: y\n  # about c\n  c: 1\n"
    assert with_value(text, ["a", "m", "b"], None, "file") == text.replace("  m:\n    b: y\n", "")


def test_an_edit_that_would_lose_a_comment_is_refused():
    with pytest.raises(SettingsError, match="set it to x by hand"):
        with_value("a:\n  c: [\n    1,  # one\n  ]\n", ["a", "b"], "x", "file")


KEYS = st.sampled_from("abc")
TEXT = st.text(st.characters(codec="utf-8", exclude_categories=["Cc", "Cn", "Zl", "Zp"]))
SECTION = st.dictionaries(KEYS, st.one_of(st.integers(), TEXT, st.lists(st.integers(), max_size=2)))


@given(st.dictionaries(KEYS, SECTION), KEYS, TEXT, st.sampled_from([True, False, None]))
def test_any_dumped_file_can_be_edited_and_restored(content, section, value, flow):
    text = yaml.safe_dump(content, default_flow_style=flow, allow_unicode=True)
    edited = with_value(text, [section, "new"], value, "file")
    assert yaml.safe_load(edited) == {
        **content,
        section: {**content.get(section, {}), "new": value},
    }
    restored = yaml.safe_load(with_value(edited, [section, "new"], None, "file")) or {}
    assert {k: v for k, v in restored.items() if v} == {k: v for k, v in content.items() if v}


def test_a_link_and_its_targets_mode_are_kept(tmp_path):
    (target := tmp_path / "dotfile").write_text("a: 1\n")
    target.chmod(0o640)
    (link := tmp_path / "config.yaml").symlink_to(target)
    assert update_yaml(link, {"a": 2})
    assert not update_yaml(link, {"a": 2})
    assert link.is_symlink()
    assert (target.read_text(), target.stat().st_mode & 0o777) == ("a: 2\n", 0o640)


@pytest.mark.parametrize("value", ["plain-key_1", "with space # and hash", "q\"u'o\\te", "$HOME"])
def test_a_key_reads_back_from_a_private_env_file(tmp_path, value):
    (path := tmp_path / ".env").write_text("# mine\nexport KEY=old\n\nOTHER=1\nkey=older")
    assert update_env(path, {"KEY": value})
    assert read_env(path) == {"KEY": value, "OTHER": "1"}
    assert path.read_text().startswith("# mine\n")
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_key_cannot_smuggle_in_another_variable(tmp_path):
    with pytest.raises(SettingsError, match="line break"):
        update_env(tmp_path / ".env", {"KEY": "a\nOTHER=b"})
    assert not (tmp_path / ".env").exists()


def test_json_is_merged(tmp_path):
    (path := tmp_path / "x.json").write_text('\ufeff{"Host": "a", "key": "k", "oss": {"llm": 1}}')
    assert update_json(path, {"host": "b", "key": None, "oss": {"store": 2}})
    assert json.loads(path.read_bytes()) == {"Host": "b", "oss": {"llm": 1, "store": 2}}
