"""Headless Chromium, driven through its DevTools pipe. It can resolve no name."""

import base64
import itertools
import json
import os
import shutil
import subprocess

import pytest

from support.waiting import until

OPTIONS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--no-proxy-server"),
    *("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--hide-scrollbars"),
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
    "--remote-debugging-pipe",
)


class Browser:
    def __init__(self, folder):
        program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
        if not program:
            pytest.skip("needs chromium on PATH (apt install chromium)")
        on_pipe = ["/bin/sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh"]
        self._process = subprocess.Popen(
            [*on_pipe, program, *OPTIONS, f"--user-data-dir={folder}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )
        self._numbers, self._unread, self._session = itertools.count(1), b"", {}
        self.requested, self.errors = [], []
        target = self._call("Target.createTarget", url="about:blank")
        self._session = self._call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Runtime", "Network", "Log"):
            self._call(f"{domain}.enable")
        self.look(1360, 800)

    def close(self):
        self._process.stdin.close()  # at which Chromium exits
        self._process.wait(30)
        self._process.stdout.close()

    def open(self, url):
        self._leave(lambda: self._call("Page.navigate", url=url))

    def click(self, label):
        """Click the first link or button with this text, and wait for the next page."""
        found = "[...document.querySelectorAll('a, button')]"
        found += f".find(each => each.innerText.trim().startsWith({json.dumps(label)}))"
        self._leave(lambda: self.evaluate(f"{found}.click()"))

    def text(self, selector="body"):
        return self.evaluate(f"document.querySelector({json.dumps(selector)})?.innerText") or ""

    def evaluate(self, script):
        reply = self._call("Runtime.evaluate", expression=script, returnByValue=True)
        assert "exceptionDetails" not in reply, reply
        return reply.get("result", {}).get("value")

    def look(self, width, height, scheme="light"):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self._call("Emulation.setDeviceMetricsOverride", **size)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self._call("Emulation.setEmulatedMedia", features=features)

    def screenshot(self, path):
        path.write_bytes(base64.b64decode(self._call("Page.captureScreenshot")["data"]))

    def _leave(self, go):
        self.evaluate("window.left = true")
        go()
        until(lambda: self.evaluate("!window.left && document.readyState == 'complete'"))

    def _call(self, method, **parameters):
        request = {"id": next(self._numbers), "method": method, "params": parameters}
        self._process.stdin.write(json.dumps(request | self._session).encode() + b"\0")
        while (message := self._read()).get("id") != request["id"]:
            self._note(message.get("method"), message.get("params"))
        if "error" in message and "navigated" not in message["error"]["message"]:
            raise AssertionError(message)
        return message.get("result", {})

    def _read(self):
        while b"\0" not in self._unread:
            chunk = self._process.stdout.read(2**16)
            assert chunk, "Chromium has exited"
            self._unread += chunk
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)

    def _note(self, event, details):
        if event == "Network.requestWillBeSent":
            self.requested.append(details["request"]["url"])
        elif event == "Runtime.exceptionThrown" or (
            event == "Log.entryAdded" and details["entry"]["source"] == "security"
        ):
            self.errors.append(details)
