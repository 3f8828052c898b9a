from contextlib import closing

import pytest

from memspool.journal.sqlite import SqliteDatabase


@pytest.fixture(scope="session")
def empty_journal(tmp_path_factory):
    with closing(SqliteDatabase(tmp_path_factory.mktemp("empty") / "journal.db", 10)) as database:
        database.prepare()
    return database.path.read_bytes()


@pytest.fixture(autouse=True)
def _copied_journal(monkeypatch, empty_journal):
    """Migrating a new journal takes longer than most of these tests, so it is done once."""
    prepare = SqliteDatabase.prepare

    def copy_and_prepare(database):
        if not database.path.exists():
            database.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            database.path.touch(mode=0o600)
            database.path.write_bytes(empty_journal)
        prepare(database)

    monkeypatch.setattr(SqliteDatabase, "prepare", copy_and_prepare)
