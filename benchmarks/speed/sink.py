"""A provider that does nothing with what it is given."""

from memspool import providers


class Sink(providers.Provider):
    name = "sink"
    about = providers.About(storage="None", cost="Free", needs="Nothing")
    guarantee = providers.Guarantee.IDEMPOTENT
    tools = ()
    system_prompt = ""

    def __init__(self, profile):
        self.batch_turns = profile.settings.batch_turns

    def connect(self):
        return SinkAdapter()


class SinkAdapter(providers.Adapter):
    def sync_turns(self, jobs):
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
        pass
