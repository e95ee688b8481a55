"""Keeps the learner running in a process of its own, and ferries messages to it from a thread."""

import logging
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path

from edgetailor.learning.messages import Correction, Event, Report
from edgetailor.method import Method
from edgetailor.serving.pipeline import Pipeline
from edgetailor_models.bundle import Bundle, Manifest

log = logging.getLogger(__name__)

DELIVERY_SECONDS = 0.04
RESTART_SECONDS = (1.0, 600.0)
NICENESS = 5  # lower still, and a busy machine would all but stop it


class LearnerLink(threading.Thread):
    def __init__(self, pipeline: Pipeline, bundle: Bundle, stored_labels: Callable[[], list[Correction]]) -> None:
        super().__init__(name="learner-link", daemon=True)
        self._pipeline, self._bundle, self._stored_labels = pipeline, bundle, stored_labels
        self._stopping = threading.Event()
        self._process: multiprocessing.process.BaseProcess | None = None
        self.state = "starting"

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    def run(self) -> None:
        shortest, longest = RESTART_SECONDS
        pause = 0.0
        while not self._stopping.is_set():
            started = time.monotonic()
            try:
                self._run_learner()
            except Exception as error:
                if self._stopping.is_set():
                    return
                pause = shortest if time.monotonic() - started > longest else min(max(2 * pause, shortest), longest)
                log.warning("the learner stopped (%r); restarting it in %g s", error, pause)
                self.state = "restarting"
                # Nothing guards the adapted versions any more, and the new learner starts from the frozen model.
                self._pipeline.apply(Report([Event(None, "reset", "the learner stopped", {})]))
                self._stopping.wait(pause)

    def stop(self) -> None:
        self._stopping.set()
        if self._process:
            self._process.kill()
        self.join()

    def _run_learner(self) -> None:
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        arguments = (theirs, self._bundle.path, self._bundle.manifest, self._pipeline.config.learning.method)
        process = context.Process(target=_learn, args=arguments, name="learner", daemon=True)
        process.start()
        self._process = process
        theirs.close()
        try:
            self._pipeline.corrections.extend(self._stored_labels())
            self._pipeline.apply(ours.recv())
            self.state = "running"
            while not self._stopping.wait(DELIVERY_SECONDS):
                if self._pipeline.has_news_for_learner or not process.is_alive():
                    ours.send(self._pipeline.delivery(time.monotonic()))
                    self._pipeline.apply(ours.recv())
        finally:
            process.kill()
            process.join()
            ours.close()


def _learn(connection: Connection, path: Path, manifest: Manifest, method: Method) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group; the daemon decides when we stop
    os.nice(NICENESS)
    from edgetailor.learning.learner import Learner  # torch loads only in this process

    learner = Learner.for_method(method, Bundle(path, manifest))
    try:
        connection.send(learner.report())
        while True:
            connection.send(learner.step(connection.recv()))
    except (EOFError, ConnectionError):
        return
