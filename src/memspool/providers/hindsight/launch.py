"""A program: has `hindsight-embed` start a profile's daemon, and prints the daemon's address.

It runs on the Python that has that package, which need not have Memspool. The request comes on
standard input, as it holds a key.
"""

import json
import sys
from contextlib import redirect_stdout
from importlib import import_module


def main() -> None:
    request = json.load(sys.stdin)
    profile = request["profile"]
    with redirect_stdout(sys.stderr):
        manager = import_module("hindsight_embed").get_embed_manager()
        if request["restart"] and not manager.stop(profile):
            sys.exit("The daemon runs with its former settings, and could not be stopped.")
        if not manager.ensure_running(request["settings"], profile):
            sys.exit("The daemon did not start.")
        url = manager.get_url(profile)
    print(url)


if __name__ == "__main__":
    main()
