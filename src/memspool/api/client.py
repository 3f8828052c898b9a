"""The public client."""

from memspool import client


class Client(client.Client):
    """One profile's memory. Safe to share between threads, and to use after a fork."""
