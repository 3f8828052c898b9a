"""A settings file that is not UTF-8 is refused by name and line, and is left as it is."""

import pytest

from memspool import Client, SettingsError
from memspool.config.editing import update_env, update_json, update_yaml
from memspool.config.files import read_env, read_json, read_yaml
from memspool.hermes.install import install

YAML = "name: Привет\n# caf".encode() + b"\xe9\n"


@pytest.mark.parametrize(
    ("content", "read", "update"),
    [
        (YAML, read_yaml, update_yaml),
        (b"\xef\xbb\xbfA=1\r\n\xe9=2\r\n", read_env, update_env),
        (b'{\n"a": "caf\xe9"}', read_json, update_json),
    ],
    ids=["yaml", "env", "json"],
)
def test_a_stray_byte(tmp_path, content, read, update):
    path = tmp_path / "file"
    path.write_bytes(content)
    for use in (read, lambda path: update(path, {"KEY": "value"})):
        with pytest.raises(SettingsError) as raised:
            use(path)
        assert str(raised.value) == f"{path}, line 2: not text in UTF-8; save it as UTF-8"
    assert path.read_bytes() == content


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_utf16_is_not_misread(home, encoding):
    home.write(".env", "MEMSPOOL_PROVIDER=mem0\n".encode(encoding))
    with pytest.raises(SettingsError, match=r"\.env, line 1: not text in UTF-8; save it as UTF-8"):
        Client(home.path)


def test_switch_and_install_leave_the_file_alone(home, offline):
    home.write("config.yaml", YAML)
    for change in (lambda: offline.switch("none"), lambda: install(home.path)):
        with pytest.raises(SettingsError, match=r"config\.yaml, line 2: .*save it as UTF-8"):
            change()
    assert (home.path / "config.yaml").read_bytes() == YAML
