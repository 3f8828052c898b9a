"""Runs a local stack's processes: `python -m memspool.workers stack HOME LOCK | worker HOME`."""

import logging
import os
import sys
import threading
from pathlib import Path

from memspool.config.profile import Profile
from memspool.config.stack import StackFiles, redis_url
from memspool.errors import MemspoolError
from memspool.workers import logs
from memspool.workers.local import private_redis


def _worker(home: Path) -> None:
    from memspool.workers.worker import Worker

    profile = Profile.load(home)
    info = StackFiles(home).last_info()
    worker = Worker([profile], redis_url(profile))
    orphaned = threading.Event()

    def follow_supervisor() -> None:
        os.read(sys.stdin.fileno(), 1)  # returns when the supervisor is gone
        orphaned.set()
        worker.stop()

    threading.Thread(target=follow_supervisor, daemon=True).start()
    worker.run()
    if orphaned.is_set() and info and info.redis_socket:
        private_redis.shut_down(Path(info.redis_socket))


if __name__ == "__main__":
    logs.configure()
    try:
        if sys.argv[1] == "stack":
            from memspool.workers.local.supervisor import Supervisor

            Supervisor(Path(sys.argv[2]), exit_when_idle=True).run(int(sys.argv[3]))
        else:
            _worker(Path(sys.argv[2]))
    except MemspoolError as error:
        logging.getLogger("memspool").error("%s", error)
        sys.exit(1)
