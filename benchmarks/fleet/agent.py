"""An agent that recalls and writes without a pause: `agent.py HOME NUMBER`.

It prints a line when it is ready, starts at a line of input, and stops at the end of its input. It
then prints its questions as JSON, each with whether the provider's answer was in the context.
"""

import json
import random
import select
import sys

import corpus
from slow_provider import ANSWER

from memspool import Client


def main(home, number):
    rng, answered = random.Random(f"agent {number}"), {}
    with Client(home) as client:
        session = client.session(f"agent {number}")
        client.sessions()  # connects, which an agent that has run for a while has done
        print("ready", flush=True)
        sys.stdin.readline()
        while not select.select([sys.stdin], [], [], 0)[0]:
            question = corpus.prose(rng, 80)
            answered[question] = f"{ANSWER} {question}" in session.prefetch(question)
            session.sync_turn(question, corpus.prose(rng, 1900))
    print(json.dumps(answered))


if __name__ == "__main__":
    main(*sys.argv[1:])
