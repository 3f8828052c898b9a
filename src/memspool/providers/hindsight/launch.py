"""Has `hindsight-embed` start a profile's daemon, and prints the daemon's address.

This script runs on the Python that has that package, which need not have Memspool. The request
comes on standard input, as it holds a key.
"""

import io
import json
import logging
import sys
from contextlib import redirect_stderr, redirect_stdout
from importlib import import_module


def main() -> None:
    """Start the daemon, first stopping it if its settings have changed."""
    request = json.load(sys.stdin)
    profile = request["profile"]
    logging.basicConfig()
    # Its progress display quotes the daemon's log, which can quote a conversation.
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        manager = import_module("hindsight_embed").get_embed_manager()
        if request["restart"] and not manager.stop(profile):
            sys.exit("The daemon runs with its former settings, and could not be stopped.")
        if not manager.ensure_running(request["settings"], profile):
            sys.exit("The daemon did not start. If its own log is silent, install hindsight-all.")
        url = manager.get_url(profile)
    print(url)


if __name__ == "__main__":
    main()
