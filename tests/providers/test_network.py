"""Proxies, certificates and deadlines, which all the HTTP adapters share."""

import json
import socket
import ssl
import threading
import time
from contextlib import closing, suppress

import httpx
import pytest
import trustme

from memspool.config.sources import HomeFiles
from memspool.providers import http, transport
from memspool.providers.network import Network
from memspool.providers.outcomes import seconds_to_wait
from memspool.providers.transport import proxy_variable


def deliver_one(make_bench, home, url):
    home.write("mem0.json", json.dumps({"host": url}))
    bench = make_bench(home.configure(provider="mem0"))
    bench.client.session("s").sync_turn("I prefer tabs", "Noted")
    bench.sweep()
    return bench


@pytest.fixture
def private_mem0(make_mem0, home):
    """Serves TLS under an authority whose certificate is `ca.pem` in the home."""
    authority, mem0 = trustme.CA(), make_mem0(start=False)
    authority.cert_pem.write_to_path(home.path / "ca.pem")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    mem0._server.socket = context.wrap_socket(mem0._server.socket, server_side=True)
    mem0.url = mem0.url.replace("http:", "https:")
    return mem0.start()


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"])
def test_an_unknown_authority_is_named_and_the_homes_env_can_trust_it(
    make_bench, home, private_mem0, variable
):
    bench = deliver_one(make_bench, home, private_mem0.url)
    error = bench.client.status()["last_error"]
    assert "certificate" in error
    assert "SSL_CERT_FILE" in error
    assert "start it" not in error
    home.write(".env", f"{variable}={home.path / 'ca.pem'}\n")
    assert bench.drain()
    assert private_mem0.texts() == ["I prefer tabs"]


@pytest.mark.parametrize("name", ["missing.pem", "config.yaml"])
def test_a_wrong_certificate_file_holds_the_work_and_is_named(make_bench, home, private_mem0, name):
    home.write(".env", f"SSL_CERT_FILE={name}\n")
    status = deliver_one(make_bench, home, private_mem0.url).client.status()
    assert status["pending"] == 1
    assert name in status["last_error"]
    assert "check SSL_CERT_FILE" in status["last_error"]


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "http_proxy", "ALL_PROXY"])
def test_a_provider_on_loopback_is_reached_directly(
    make_bench, home, mem0, make_mem0, monkeypatch, variable
):
    proxy = make_mem0()
    monkeypatch.setenv(variable, proxy.url)
    deliver_one(make_bench, home, mem0.url)
    assert (mem0.texts(), proxy.requests) == (["I prefer tabs"], [])


def test_a_stale_certificate_variable_in_the_shell_does_no_harm(
    make_bench, home, private_mem0, monkeypatch
):
    monkeypatch.setenv("SSL_CERT_FILE", str(home.path / "ca.pem"))
    for name in ("SSL_CERT_DIR", "REQUESTS_CA_BUNDLE"):
        monkeypatch.setenv(name, str(home.path / "gone"))
    deliver_one(make_bench, home, private_mem0.url)
    assert private_mem0.texts() == ["I prefer tabs"]


def test_a_proxy_that_httpx_cannot_use_does_not_matter_to_an_exempt_provider(
    make_bench, home, mem0, monkeypatch
):
    monkeypatch.setenv("ALL_PROXY", "socks://127.0.0.1:1")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    deliver_one(make_bench, home, mem0.url)
    assert mem0.texts() == ["I prefer tabs"]


def test_another_host_is_reached_through_the_proxy_in_the_homes_env(make_bench, home, mem0):
    home.write(".env", "ALL_PROXY=socks://name:hunter22@127.0.0.1:1\n")
    bench = deliver_one(make_bench, home, "http://mem0.invalid")
    status = bench.client.status()
    assert "ALL_PROXY is not an http" in status["last_error"]
    assert "hunter22" not in json.dumps(status)
    home.write(".env", f"HTTP_PROXY={mem0.url}\n")  # the fake answers whatever host is asked for
    mem0.fail(407)
    bench.sweep()
    assert "407; check HTTP_PROXY" in bench.client.status()["last_error"]
    assert bench.drain()
    assert {request.target for request in mem0.requests} == {"http://mem0.invalid/memories"}


@pytest.mark.parametrize(
    ("no_proxy", "url", "expected"),
    [
        ("", "https://mem0.example", "HTTPS_PROXY"),
        ("", "http://mem0.example", "ALL_PROXY"),
        ("", "http://[::1]:8000", None),
        ("", "http://127.0.0.2", None),
        ("", "http://mem0.localhost", None),
        ("other.example, .example", "https://mem0.example", None),
        ("*.example", "https://mem0.example", None),
        ("mem0.example:8443", "https://mem0.example:8443", None),
        ("mem0.example:8443", "https://mem0.example", "HTTPS_PROXY"),
        ("192.0.2.0/24", "http://192.0.2.7", None),
        ("192.0.2.0/24", "http://198.51.100.7", "ALL_PROXY"),
        ("*", "https://mem0.example", None),
    ],
)
def test_which_proxy_serves_an_address(tmp_path, no_proxy, url, expected):
    env = {"https_proxy": "http://one", "ALL_PROXY": "http://two", "NO_PROXY": no_proxy}
    network = Network.of(HomeFiles(tmp_path, {}, env))
    assert proxy_variable(network.variables, httpx.URL(url)) == expected


@pytest.mark.timeout(30)
@pytest.mark.parametrize(
    ("start", "again"),
    [(b"", b"HTTP/1.1 102 Processing\r\n\r\n"), (b"HTTP/1.1 200 OK\r\nX-Slow: ", b"a")],
    ids=["interim replies", "an endless header"],
)
def test_a_reply_that_never_begins_ends_at_the_deadline(
    make_bench, home, monkeypatch, start, again
):
    monkeypatch.setattr(http, "WRITE_SECONDS", 0.3)

    def trickle():
        with listener.accept()[0] as connection, suppress(ConnectionError):
            connection.sendall(start)
            while connection.send(again):
                time.sleep(0.02)

    with closing(socket.create_server(("127.0.0.1", 0))) as listener:
        server = threading.Thread(target=trickle, daemon=True)
        server.start()
        bench = deliver_one(make_bench, home, f"http://127.0.0.1:{listener.getsockname()[1]}")
        server.join()
    assert bench.attempts() == ["unknown"]


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        ("Fri, 31 Dec 99999 23:59:59 GMT", 3600),
        (f"Fri, 31 Dec {'9' * 30} 23:59:59 GMT", 3600),
        ("9" * 400, 3600),
        ("Thu, 01 Jan 1970 00:00:00 GMT", 0),
        ("nan", 0),
    ],
)
def test_a_retry_after_beyond_reason_is_the_longest_pause(header, seconds):
    assert seconds_to_wait(header) == seconds


def test_the_systems_own_authorities_are_trusted(home, private_mem0, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(home.path / "ca.pem"))  # moves OpenSSL's default store
    transport._load_certificates.cache_clear()
    try:
        with Network({}).client(10) as client:  # a profile that names no certificates
            assert client.get(private_mem0.url).status_code == 404
    finally:
        transport._load_certificates.cache_clear()
