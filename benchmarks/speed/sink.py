"""A provider that only counts its turns, by adding a byte for each to a file in the home."""

from memspool import providers

ARRIVALS = "arrivals"


class Sink(providers.Provider):
    name = "sink"
    about = providers.About(storage="None", cost="Free", needs="Nothing")
    guarantee = providers.Guarantee.IDEMPOTENT
    tools = ()
    system_prompt = ""

    def __init__(self, profile):
        self.batch_turns = profile.settings.batch_turns
        self._arrivals = profile.home / ARRIVALS

    def connect(self):
        return SinkAdapter(self._arrivals)


class SinkAdapter(providers.Adapter):
    def __init__(self, arrivals):
        self._arrivals = arrivals.open("ab", buffering=0)

    def sync_turns(self, jobs):
        self._arrivals.write(b"." * len(jobs))
        return providers.Receipt()

    def mirror(self, job):
        return providers.Receipt()

    def write_tool(self, job):
        return providers.Receipt(result={})

    def read_tool(self, use, origin):
        return {}

    def recall(self, query, origin):
        return []

    def close(self):
        self._arrivals.close()
