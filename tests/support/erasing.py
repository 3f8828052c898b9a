"""Forgets and prunes for a client, as the commands do."""

from memspool.history import forget as forgetting
from memspool.history import prune as pruning


def forget(client, **choice):
    return forgetting.forget(client._runtime, **choice)


def prune(client, older_than="0s", **options):
    return pruning.prune(client._runtime, older_than, **options)


def on_disk(home, word):
    return word.lower().encode() in home.state_bytes().lower()


def say(client, *texts, session="s", user=None):
    for text in texts:
        client.session(session, user).sync_turn(text, "Noted")
