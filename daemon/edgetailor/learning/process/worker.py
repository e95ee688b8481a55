"""The learner's process. One thread watches the frames while the other works, so a long job blinds no camera."""

import os
import signal
import sys
import threading
import time
import traceback
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING

from edgetailor.config import Config
from edgetailor.learning.jobs import Cancelled, Job
from edgetailor.learning.process.pacing import Gauge, Pacer
from edgetailor.learning.process.priority import Priority
from edgetailor_models.bundle import Bundle, Manifest
from edgetailor_models.errors import UserError
from edgetailor_models.runtime.allocator import keep_freed_memory, release_freed_memory

if TYPE_CHECKING:
    from edgetailor.learning.learner import Learner

KEPT_FREE_BYTES = 64 * 2**20


def learn(connection: Connection, gauge: Gauge, path: Path, manifest: Manifest, config: Config, cuda: bool) -> None:
    # Ctrl-C and `systemctl stop` reach the whole group. The daemon decides when we stop.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    Priority.start()
    keep_freed_memory(KEPT_FREE_BYTES)
    # Batches come in ever new sizes, so oneDNN would only hoard the kernels that it builds for each.
    os.environ.update(ONEDNN_PRIMITIVE_CACHE_CAPACITY="256", LRU_CACHE_CAPACITY="256")
    from edgetailor.learning.learner import Learner  # torch loads only in this process

    try:
        try:
            learner = Learner.for_method(config.learning.method, Bundle(path, manifest), cuda)
        except UserError as error:
            connection.send(error)
            return
        connection.send(None)
        label_ids = connection.recv()
        while snapshot := connection.recv():
            state, frames = snapshot
            learner.load_state_dict(state, frames, label_ids)
    except (EOFError, ConnectionError):
        return
    pacer, turn = Pacer(gauge), threading.Condition()
    release_freed_memory()
    threading.Thread(target=_watch, args=(connection, learner, pacer, turn), daemon=True).start()
    _work(learner, pacer, gauge, turn)


def _watch(connection: Connection, learner: "Learner", pacer: Pacer, turn: threading.Condition) -> None:
    Priority.start_watching()
    try:
        while True:
            delivery = connection.recv()
            with turn:
                pacer.charge(learner.observe(delivery))
                if (report := learner.report(delivery.questions)).working:
                    turn.notify()
            connection.send(report)
    except (EOFError, ConnectionError):
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        sys.stderr.flush()
        os._exit(1)


def _work(learner: "Learner", pacer: Pacer, gauge: Gauge, turn: threading.Condition) -> None:
    def check(job: Job) -> None:
        if job.is_cancelled:
            raise Cancelled

    while True:
        with turn:
            if not (job := learner.next_job()):
                release_freed_memory()
                while not (job := learner.next_job()):
                    turn.wait()
        gauge.alive_at, learner.model.pay = time.monotonic(), partial(pacer.pay, check=partial(check, job))
        job.run_task()
        with turn:
            learner.advance(job)
