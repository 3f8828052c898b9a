"""A delivery's span is linked to the request that wrote the turn, and holds nothing private."""

import asyncio
from contextlib import closing

import pytest

from memspool import AsyncClient, tracing
from memspool.testing.server import Loopback, Reply
from support.waiting import until

NEEDS = "needs OpenTelemetry (pip install -e '.[otel]')"
sdk = pytest.importorskip("opentelemetry.sdk.trace", reason=NEEDS)
otlp = pytest.importorskip("opentelemetry.proto.collector.trace.v1.trace_service_pb2", reason=NEEDS)


class Collector(Loopback):
    def __init__(self):
        super().__init__()
        self.bodies = []

    def answer(self, request):
        self.bodies.append(request.content)
        return Reply(200, b"")

    def spans(self):
        exports = map(otlp.ExportTraceServiceRequest.FromString, self.bodies)
        scopes = (scope for e in exports for each in e.resource_spans for scope in each.scope_spans)
        return [span for scope in scopes for span in scope.spans]


def test_a_program_without_opentelemetry_never_imports_it(home):
    agent = home.configure(autostart=False).python(
        "import sys; from memspool import Client, tracing\n"
        "Client().session('s').sync_turn('a', 'b')\n"
        "with tracing.exporting(), tracing.delivery('sync_turn', 'p', 'mem0', [1], [None]): pass\n"
        "print('opentelemetry' in sys.modules)"
    )
    assert agent.communicate()[0] == "False\n"
    assert tracing.current() is None


@pytest.mark.slow
def test_a_real_worker_links_each_attempt_to_its_request(home, mem0, monkeypatch):
    home.use_mem0(mem0)
    mem0.fail(Reply(503, {"detail": "could not store Miso"}))
    tracer = sdk.TracerProvider(shutdown_on_exit=False).get_tracer("agent")

    async def second_request():
        async with AsyncClient(home.path) as client:
            with tracer.start_as_current_span("second") as span:
                receipt = await client.session("chat-17", "ada-id").sync_turn("Miso purrs", "Good")
            assert await receipt.wait_async(60)
            return span

    with closing(Collector().start()) as collector:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
        monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "100")
        with tracer.start_as_current_span("first") as first:
            receipt = home.client().session("chat-17", "ada-id").sync_turn("I have Miso", "Noted")
        assert receipt.wait(60)
        second = asyncio.run(second_request())
        until(lambda: len(collector.spans()) >= 3)
        home.close()

    spans = collector.spans()
    assert {span.name for span in spans} == {"memspool.sync_turn"}
    links = [
        [(int.from_bytes(x.trace_id), int.from_bytes(x.span_id)) for x in s.links] for s in spans
    ]
    assert links == [[(s.context.trace_id, s.context.span_id)] for s in (first, first, second)]
    errors = [[a.value.string_value for a in s.attributes if a.key == "error.type"] for s in spans]
    assert errors == [["Unavailable"], [], []]
    exported = b"".join(collector.bodies)
    assert b"memspool-worker" in exported
    assert not [word for word in (b"Miso", b"ada-id", b"chat-17") if word in exported]
