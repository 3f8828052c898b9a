import json
import logging

import pytest

from memspool.workers.logs import JsonLines, PlainLines


def test_a_failed_delivery_is_logged_with_its_event_and_no_text(bench, mem0, caplog):
    mem0.fail(503)
    bench.client.session("private-session").sync_turn("private question", "private answer")
    bench.sweep()
    [(event,)] = bench.home.sql("SELECT uid FROM events")
    [record] = caplog.records
    line = JsonLines().format(record)
    wanted = {
        "level": "warning",
        "profile": "default",
        "provider": "mem0",
        "job": 1,
        "event": event,
    }
    assert wanted.items() <= json.loads(line).items()
    assert "503" in json.loads(line)["message"]
    assert "private" not in line
    assert f"event={event}" in PlainLines().format(record)


@pytest.mark.parametrize("formatter", [JsonLines(), PlainLines()])
def test_another_library_gives_away_no_password_text_or_escape(formatter, caplog):
    error = ValueError("private question")
    url = "redis://:4f9a1c7e22b0@redis:6379/0"
    logging.getLogger("kombu").error("\x1b[2J No way to %s", url, exc_info=error)
    line = formatter.format(caplog.records[0])
    assert "No way to redis://" in line
    assert "ValueError" in line
    assert not any(word in line for word in ("4f9a1c7e22b0", "private", "\x1b"))
