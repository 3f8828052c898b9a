"""Links a delivery's OpenTelemetry span to the spans of the requests that wrote its events.

A span holds names, counts and job ids: never text, a key or a user's id. OpenTelemetry is used only
if the host program has imported it, or a worker is given an exporter by the `OTEL_` variables.
"""

import logging
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module

log = logging.getLogger(__name__)

_API = "opentelemetry.trace"
_ENDPOINTS = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")
_RESOURCE = "OTEL_RESOURCE_ATTRIBUTES"
_PROTOCOLS = ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")


def current() -> str | None:
    """Return the W3C `traceparent` of the caller's span, or None if there is none."""
    if _API not in sys.modules:
        return None
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    headers: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(headers)
    return headers.get("traceparent")


@contextmanager
def delivery(
    kind: str, profile: str, provider: str, job_ids: Sequence[int], traces: Iterable[str | None]
) -> Iterator[None]:
    """Record one attempt to deliver some jobs, linked to the `current` span of each one's write.

    Of an error that passes through, only the class is recorded, as its message may quote the text.
    """
    if _API not in sys.modules:
        yield
        return
    from opentelemetry import trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    extract = TraceContextTextMapPropagator().extract
    writers = (extract({"traceparent": each}) for each in dict.fromkeys(traces) if each)
    contexts = (trace.get_current_span(writer).get_span_context() for writer in writers)
    with trace.get_tracer("memspool").start_as_current_span(
        f"memspool.{kind}",
        kind=trace.SpanKind.CONSUMER,
        links=[trace.Link(context) for context in contexts if context.is_valid],
        attributes={
            "messaging.system": "memspool",
            "messaging.operation.type": "process",
            "messaging.batch.message_count": len(job_ids),
            "memspool.profile": profile,
            "memspool.provider": provider,
            "memspool.job_ids": list(job_ids),
        },
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        try:
            yield
        except Exception as error:
            span.set_attribute("error.type", type(error).__name__)
            span.set_status(trace.StatusCode.ERROR)
            raise


@contextmanager
def exporting() -> Iterator[None]:
    """Export a worker's spans over OTLP/HTTP, if the standard variables ask for that."""
    if not _export_is_wanted():
        yield
        return
    try:
        from opentelemetry import trace
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        otlp = import_module("opentelemetry.exporter.otlp.proto.http.trace_exporter")
    except ImportError:
        log.warning("No spans are exported, as Memspool's extra `otel` is not installed")
        yield
        return
    if isinstance(trace.get_tracer_provider(), TracerProvider):  # by `opentelemetry-instrument`
        yield
        return
    is_named = _setting("OTEL_SERVICE_NAME") or "service.name" in _setting(_RESOURCE)
    name = {} if is_named else {"service.name": "memspool-worker"}
    provider = TracerProvider(resource=Resource.create(name))
    provider.add_span_processor(BatchSpanProcessor(otlp.OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    try:
        yield
    finally:
        provider.shutdown()


def _export_is_wanted() -> bool:
    exporters = _setting("OTEL_TRACES_EXPORTER")
    wanted = "otlp" in exporters if exporters else bool(_setting(*_ENDPOINTS))
    if not wanted or _setting("OTEL_SDK_DISABLED") == "true":
        return False
    if _setting(*_PROTOCOLS) not in ("", "http/protobuf"):
        log.warning("No spans are exported, as the OTLP protocol is not set to http/protobuf")
        return False
    return True


def _setting(*names: str) -> str:
    """Return the first of these variables that is set, in lower case."""
    values = (os.environ.get(name, "").strip().lower() for name in names)
    return next(filter(None, values), "")
