"""Reads what a monitor reads: Prometheus's text, and Flower's pages."""

import httpx
from prometheus_client.parser import text_string_to_metric_families


class Samples:
    def __init__(self, text):
        self.all = [s for family in text_string_to_metric_families(text) for s in family.samples]

    def __call__(self, name, **labels):
        """The one sample of this name that has these labels."""
        [sample] = [
            s
            for s in self.all
            if s.name == f"memspool_{name}" and labels.items() <= s.labels.items()
        ]
        return sample.value


def fetch(port, path, method="GET", **options):
    """A server that is not listening yet gives status 0."""
    try:
        url = f"http://127.0.0.1:{port}{path}"
        return httpx.request(method, url, timeout=30, verify=False, **options)
    except httpx.ConnectError:
        return httpx.Response(0)


def flower_tasks(port, **options):
    reply = fetch(port, "/api/tasks", **options)
    return list(reply.json().values()) if reply.status_code == 200 else []
