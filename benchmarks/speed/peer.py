"""Fills and drains one other queue: `peer.py NAME JOBS THREADS DIRECTORY [REDIS_SOCKET]`.

Prints the median time to enqueue and the rate of draining, as JSON.
"""

import json
import os
import sys
import threading
from functools import partial

import corpus
from timing import Tally, median_ms


def celery(jobs, threads, directory, redis_socket):
    """Redis keeps nothing on disk. Events are on, as Flower needs them."""
    from celery import Celery

    app = Celery(broker=f"redis+socket://{redis_socket}")
    app.conf.update(
        task_ignore_result=True,
        task_send_sent_event=True,
        worker_send_task_events=True,
        worker_prefetch_multiplier=0,  # with a limit, the thread pool idles between polls
    )
    tally = Tally(jobs)

    @app.task(name="turn")
    def turn(session, user, assistant):
        tally.count()

    enqueue = median_ms(turn.delay, corpus.turns(jobs))
    threading.Thread(target=lambda: finish(enqueue, tally), daemon=True).start()
    options = {"without_mingle": True, "without_gossip": True}
    app.WorkController(pool_cls="threads", concurrency=threads, **options).start()


def huey(jobs, threads, directory):
    from huey import SqliteHuey

    queue = SqliteHuey(filename=f"{directory}/huey.db", fsync=True, results=False)
    tally = Tally(jobs)

    @queue.task()
    def turn(session, user, assistant):
        tally.count()

    enqueue = median_ms(turn, corpus.turns(jobs))
    queue.create_consumer(workers=threads, worker_type="thread", periodic=False).start()
    finish(enqueue, tally)


def dbos(jobs, threads, directory):
    """It takes work in gulps, and so gets 16 jobs in flight for each thread of the others."""
    from dbos import DBOS

    config = {"name": "peer", "system_database_url": f"sqlite:///{directory}/dbos.db"}
    tally = Tally(jobs)

    @DBOS.workflow()
    def turn(session, user, assistant):
        tally.count()

    DBOS(config=config)
    DBOS.listen_queues([])
    DBOS.launch()
    queue = DBOS.register_queue("turns", worker_concurrency=16 * threads, polling_interval_sec=0.02)
    enqueue = median_ms(partial(queue.enqueue, turn), corpus.turns(jobs))
    DBOS.destroy()
    DBOS(config=config)
    DBOS.launch()
    finish(enqueue, tally)


def finish(enqueue, tally):
    try:
        print(json.dumps({"enqueue": enqueue, "drain": tally.rate()}), flush=True)
    except TimeoutError as error:
        print(error, file=sys.stderr, flush=True)
        os._exit(1)
    os._exit(0)  # none of them stops its threads promptly


if __name__ == "__main__":
    name, jobs, threads, *rest = sys.argv[1:]
    {"celery": celery, "huey": huey, "dbos": dbos}[name](int(jobs), int(threads), *rest)
