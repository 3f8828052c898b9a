"""Writes until its input closes: `python -m campaign.agent HOME NAME PAUSE`.

It prints each call before making it, and `accepted` once that has returned. A byte of input asks
for two long transactions on the journal's PostgreSQL, of which one rolls back.
"""

import json
import os
import random
import select
import sys
from functools import partial
from itertools import count
from pathlib import Path

import yaml

from memspool import Client

_OPEN_SESSIONS = 4
_TRANSACTION_SECONDS = (0.5, 2, 6)  # the last outlasts a lease, and a session's idle time


class Agent:
    def __init__(self, client, name):
        self._client, self._name = client, name
        self._rng = random.Random(name)
        self._numbers = count()
        self._chats = [self._new_chat() for _ in range(_OPEN_SESSIONS)]
        self._entry = ""

    def act(self):
        rng = self._rng
        slot = rng.randrange(_OPEN_SESSIONS)
        name, session, transcript = self._chats[slot]
        if rng.random() < 0.15:
            self._mirror(session)
            return
        asked, answer = self._words(1), self._words(rng.choice([1] * 6 + [25]))
        transcript += [{"role": "user", "content": asked}, {"role": "assistant", "content": answer}]
        words = f"{asked} {answer}".split()
        then = rng.choices([None, "checkpoint", "end", "leave"], [87, 6, 6, 1])[0]
        if then not in ("checkpoint", "end") or rng.random() < 0.5:  # else the transcript brings it
            _call(name, "turn", words, session.sync_turn, asked, answer, transcript)
            words = []
        if then == "checkpoint":
            _call(name, then, words, session.pre_compress, transcript)
        elif then == "end":
            _call(name, then, words, session.end, transcript)
        if then == "leave" or (then == "end" and rng.random() < 0.7):  # or it goes on after its end
            self._chats[slot] = self._new_chat()

    def transact(self, url):
        """Words that were rolled back are never printed, so the checker knows none of them."""
        from campaign.transactions import write_in_one  # only here, as psycopg is slow to import

        name, session, _ = self._new_chat()
        announce = partial(_announce, name, "transaction")
        for before_commit in self._rng.sample([announce, None], 2):
            seconds = self._rng.choice(_TRANSACTION_SECONDS)
            if not write_in_one(url, session, partial(self._words, 1), seconds, before_commit):
                return
            if before_commit:
                print("accepted", flush=True)

    def _mirror(self, session):
        old = self._entry
        new = "" if old and self._rng.random() < 0.3 else self._words(1)
        action = "add" if not old else "replace" if new else "remove"
        _call(self._name, "mirror", [f"{old}>{new}"], session.mirror, action, "user", new, old)
        self._entry = new

    def _new_chat(self):
        name = self._words(1)
        return name, self._client.session(name, self._name), []

    def _words(self, number):
        return " ".join(f"{self._name}.{next(self._numbers)}" for _ in range(number))


def _announce(stream, kind, words):
    print(json.dumps([stream, kind, words]), flush=True)


def _call(stream, kind, words, method, *arguments):
    _announce(stream, kind, words)
    method(*arguments)
    print("accepted", flush=True)


def main(home, name, pause):
    with Client(home) as client:
        agent = Agent(client, name)
        while True:
            if not select.select([sys.stdin], [], [], float(pause))[0]:
                agent.act()
            elif os.read(sys.stdin.fileno(), 1):
                settings = yaml.safe_load(Path(home, "config.yaml").read_text())
                agent.transact(settings["memory"]["memspool"]["database_url"])
            else:
                return


if __name__ == "__main__":
    main(*sys.argv[1:])
