"""The slow link counts what a client waits for, and changes no byte."""

import psycopg

from support.link import Link


def test_it_counts_each_wait_for_the_server_once(postgres):
    with (
        Link(postgres.port) as link,
        psycopg.connect(link.url(postgres.url()), autocommit=True) as connection,
    ):
        before = link.round_trips()
        connection.execute("SELECT 1; SELECT 2")
        assert link.round_trips() == before + 1
        text = "".join(map(str, range(200_000)))
        assert connection.execute("SELECT CAST(%s AS text)", [text]).fetchall() == [(text,)]
        assert link.round_trips() == before + 2
        with connection.transaction():
            connection.execute("SELECT 1")
        assert link.round_trips() == before + 5
