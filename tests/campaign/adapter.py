"""The ledger's adapter, which workers load as another package's. It can disable a safeguard."""

import json
import os
from dataclasses import replace
from functools import partial

from memspool import providers
from memspool.providers.http import HttpApi
from memspool.providers.network import Network
from memspool.providers.parts import Said, send_in_parts

PART_CHARS = 100


class Provider(providers.Provider):
    name = "ledger"
    about = providers.About(storage="A list", cost="Free", needs="Nothing")
    guarantee = providers.Guarantee.READ_BACK
    tools = ()
    system_prompt = ""

    def __init__(self, profile):
        self._settings = json.loads((profile.home / "ledger.json").read_text())
        self.guarantee = providers.Guarantee(self._settings["guarantee"])

    def connect(self):
        if safeguard := self._settings["without"]:
            SAFEGUARDS[safeguard]()
        return Adapter(self._settings["url"], self.guarantee is providers.Guarantee.READ_BACK)


class Adapter(providers.Adapter):
    def __init__(self, url, reads_back):
        self._api = HttpApi(
            "The ledger", url, {}, url_setting="its URL", key_setting="its key", network=Network({})
        )
        self._reads_back = reads_back

    def sync_turns(self, jobs):
        [job] = jobs
        said = [Said(message.role, message.text) for message in job.payload.dialogue]
        send_in_parts(job, said, PART_CHARS, partial(self._store, job, "turn"))
        return providers.Receipt()

    def pre_compress(self, job):
        self._store(job, "checkpoint", job.key, [])
        return providers.Receipt()

    def session_end(self, job):
        self._store(job, "end", job.key, [])
        return providers.Receipt()

    def mirror(self, job):
        change = job.payload
        self._store(job, "mirror", job.key, [Said("user", f"{change.previous}>{change.text}")])
        return providers.Receipt()

    def write_tool(self, job):
        raise providers.Rejected("the ledger has no tools")

    def read_tool(self, use, origin):
        raise providers.Rejected("the ledger has no tools")

    def recall(self, query, origin):
        return []

    def close(self):
        self._api.close()

    def _store(self, job, kind, key, said):
        record = {
            "stream": job.origin.user if kind == "mirror" else job.origin.session_id,
            "kind": kind,
            "words": [word for message in said for word in message.text.split()],
            "key": key,
            "holder": job.steps.lease.token,
        }
        if job.in_doubt and self._reads_back:
            look = self._api.read("GET", "/", params={"key": key})
            if look["found"]:
                return []
            record["looked_at"] = look["records"]
        self._api.write("POST", "/", json=record, headers={"Worker": str(os.getpid())})
        return []


def _without_fencing():
    from memspool.journal.queue import jobs, streams

    streams.fence = streams.renew
    jobs._BY_WORKER = jobs.JOBS.update().where(jobs._THIS)


def _without_read_back():
    from memspool.tasks import policy

    judge = policy.judge
    policy.judge = lambda *arguments: replace(judge(*arguments), in_doubt=False)


SAFEGUARDS = {"fencing": _without_fencing, "read-back": _without_read_back}
