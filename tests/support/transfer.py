"""Files to import, and a journal's history in a form that compares."""

import io
import json

from memspool.history.export import export_history
from memspool.history.importing.files import import_history


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def imported(client, source, **options):
    """`source` is a path, or what a file holds."""
    data = source.encode() if isinstance(source, str) else source
    source = io.BytesIO(data) if isinstance(data, bytes) else source
    return import_history(client._runtime, source, **options)


def exported(client):
    file = io.BytesIO()
    export_history(client._runtime, file)
    return file.getvalue()


def records(data):
    """Less the header. A job's position only orders it among the others of its stream."""
    found = [json.loads(line) for line in data.splitlines()[1:]]
    for record in found:
        for job in record.get("jobs", ()):
            del job["position"]
    return found


def sent_turns(home):
    sql = "SELECT COUNT(*) FROM deliveries d JOIN events e ON e.id = d.event_id WHERE e.kind = ?"
    return home.sql(sql, "sync_turn")[0][0]


def said(home):
    """Each turn's session, user, time and first words."""
    rows = home.sql(
        "SELECT origin, user_id, created_at, payload FROM events WHERE kind = 'sync_turn' "
        "ORDER BY id"
    )
    return [
        (json.loads(origin)["session_id"], user, at, json.loads(payload)["messages"][0]["text"])
        for origin, user, at, payload in rows
    ]
