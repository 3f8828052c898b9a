"""The HTTP API under generated requests, and under many clients while its server is killed."""

import itertools
import json
import os
import re
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from support import command
from support.api import TOKEN, Served
from support.waiting import until

pytestmark = pytest.mark.slow

CLIENTS = 50
CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_schema_conformance,negative_data_rejection,ignored_auth,unsupported_method"
)
HOOKS = """
import schemathesis

@schemathesis.hook
def before_call(context, case, kwargs):
    "No worker runs, so a wait for a receipt or for the index would use all of its timeout."
    if "timeout" in (case.query or {}) and case.meta.generation.mode.is_positive:
        case.query["timeout"] = 0
    if isinstance(case.body, dict) and case.body.get("index") is True:
        case.body["timeout"] = 0
"""


def test_schemathesis_finds_no_server_error_and_no_breach_of_the_schema(home, tmp_path):
    command.run(home.configure(autostart=False, tool_wait=0.01), "pause")  # so that no call waits
    server = Served(home)
    with server.http() as http:  # so that lists and reports have something in them
        turn = {"user": "My cat is called Miso.", "assistant": "Noted."}
        http.post("/v1/sessions/s/turns", json=turn).raise_for_status()
    (tmp_path / "hooks.py").write_text(HOOKS)
    program = Path(sys.executable).with_name("schemathesis")
    options = ["--checks", CHECKS, "--seed", "1", "--generation-database", "none"]
    options += [
        "--phases",
        "coverage,fuzzing",
        "--max-examples",
        os.environ.get("HTTP_EXAMPLES", "10"),
    ]
    done = subprocess.run(
        [
            program,
            "run",
            f"{server.url}/openapi.json",
            *options,
            "-H",
            f"Authorization: Bearer {TOKEN}",
        ],
        cwd=tmp_path,
        env=os.environ | {"SCHEMATHESIS_HOOKS": "hooks"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"Selected: (\d+)/\1\s+Tested: \1\b", done.stdout), done.stdout
    assert "A request failed" not in server.log()


def test_each_answered_write_arrives_once_and_for_its_user_though_the_server_is_killed(home, mem0):
    server = Served(home.use_mem0(mem0))
    answered, recalled, cut_off = [], [], []
    serving, done = threading.Event(), threading.Event()
    serving.set()

    def chat(number):
        """Half of the clients send a key and repeat a lost request. The others let it go."""
        user, repeats = f"user{number}", number % 2
        with server.http() as http:

            def post(call, repeat, **body):
                while serving.wait(60):
                    try:
                        answer = http.post(f"/v1/sessions/{call}", json={"user_id": user, **body})
                        return answer.raise_for_status().json()
                    except httpx.TransportError:
                        cut_off.append(user)
                        if not repeat:
                            return None
                raise TimeoutError

            for turn in itertools.count():
                said = f"The locker of {user} holds parcel {turn}."
                key = {"key": said} if repeats else {}
                if post(f"{user}/turns", repeats, user=said, assistant="Ok.", **key) is not None:
                    answered.append((user, said))
                if done.is_set():
                    break
            found = post("everyone/prefetch", True, message="Which parcel is in the locker?")
            recalled.append((user, found["text"]))

    with ThreadPoolExecutor(CLIENTS) as pool:
        chats = [pool.submit(chat, number) for number in range(CLIENTS)]
        try:
            for _ in range(2):
                wanted = len(answered) + 2 * CLIENTS
                until(lambda wanted=wanted: len(answered) >= wanted)
                serving.clear()
                server.process.kill()
                server.process.wait()
                server = Served(home, server.port)
                serving.set()
            until(lambda: len({user for user, _ in answered}) == CLIENTS)
        finally:
            done.set()
            serving.set()
        for each in chats:
            each.result()
    assert cut_off

    with server.http() as http:
        assert http.post("/v1/flush", json={"timeout": 55}).json() == {"done": True}
    arrived = Counter(
        (body["user_id"], message["content"])
        for body in mem0.adds
        for message in body["messages"]
        if message["role"] == "user"
    )
    assert set(answered) <= set(arrived)
    assert set(arrived.values()) == {1}
    for user, text in [*arrived, *recalled]:
        assert set(re.findall(r"user\d+", text)) == {user}
    assert len(recalled) == CLIENTS
    assert not re.search(r"user\d|locker", server.log())
    assert all(json.loads(line)["level"] != "error" for line in server.log().splitlines())
