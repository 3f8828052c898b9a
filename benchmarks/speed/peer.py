"""Fills and drains one other queue: `peer.py NAME JOBS PLACE [SERVER_PID]`.

The place is a directory, a socket or a URL, as the queue needs. It prints its figures as JSON.
"""

import json
import os
import sys
import threading
from functools import partial

import corpus
from timing import Tally, enqueue

_THREADS = 4
_SLOTS = 8


def celery(fill, tally, redis_socket):
    """Redis keeps nothing on disk. Events are on, as Flower needs them."""
    from celery import Celery

    app = Celery(broker=f"redis+socket://{redis_socket}")
    app.conf.update(
        task_ignore_result=True,
        task_send_sent_event=True,
        worker_send_task_events=True,
        worker_prefetch_multiplier=0,  # with a limit, the thread pool idles between polls
    )

    @app.task(name="turn")
    def turn(session, user, assistant):
        tally.count()

    filled = fill(turn.delay)
    threading.Thread(target=lambda: finish(filled, tally), daemon=True).start()
    options = {"without_mingle": True, "without_gossip": True}
    app.WorkController(pool_cls="threads", concurrency=_THREADS, **options).start()


def huey(fill, tally, directory):
    from huey import SqliteHuey

    queue = SqliteHuey(filename=f"{directory}/huey.db", fsync=True, results=False)

    @queue.task()
    def turn(session, user, assistant):
        tally.count()

    filled = fill(turn)
    queue.create_consumer(workers=_THREADS, worker_type="thread", periodic=False).start()
    finish(filled, tally)


def dbos(fill, tally, directory):
    """It takes work in gulps, and so gets 16 jobs in flight for each thread of the others."""
    from dbos import DBOS

    config = {"name": "peer", "system_database_url": f"sqlite:///{directory}/dbos.db"}

    @DBOS.workflow()
    def turn(session, user, assistant):
        tally.count()

    DBOS(config=config)
    DBOS.listen_queues([])
    DBOS.launch()
    queue = DBOS.register_queue(
        "turns", worker_concurrency=16 * _THREADS, polling_interval_sec=0.02
    )
    filled = fill(partial(queue.enqueue, turn))
    DBOS.destroy()
    DBOS(config=config)
    DBOS.launch()
    finish(filled, tally)


def procrastinate(fill, tally, url, *, ordered=False):
    """With `ordered`, a lock keeps each session's jobs in order, as Memspool does.

    Its job is a coroutine, which spares it a thread.
    """
    from procrastinate import App, PsycopgConnector

    app = App(connector=PsycopgConnector(conninfo=url, max_size=_SLOTS))

    @app.task(name="turn")
    async def turn(session, user, assistant):
        tally.count()

    def defer(session, user, assistant):
        job = turn.configure(lock=session if ordered else None)
        job.defer(session=session, user=user, assistant=assistant)

    with app.open():
        app.schema_manager.apply_schema()
        filled = fill(defer)
    threading.Thread(target=lambda: finish(filled, tally), daemon=True).start()
    app.run_worker(concurrency=_SLOTS)


def finish(filled, tally):
    try:
        print(json.dumps(filled | tally.figures()), flush=True)
    except TimeoutError as error:
        print(error, file=sys.stderr, flush=True)
        os._exit(1)
    os._exit(0)  # none of them stops its threads promptly


QUEUES = {
    "Celery": celery,
    "huey": huey,
    "DBOS": dbos,
    "Procrastinate": procrastinate,
    "Procrastinate, in order": partial(procrastinate, ordered=True),
}


def main(name, jobs, place, *servers):
    turns, roots = list(corpus.turns(int(jobs))), [os.getpid(), *map(int, servers)]
    QUEUES[name](partial(enqueue, turns=turns, roots=roots), Tally(len(turns), roots), place)


if __name__ == "__main__":
    main(*sys.argv[1:])
