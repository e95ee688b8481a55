"""A job is a generator. It yields its heavy tasks, and is sent each one's result.

Between yields it may read and change its camera's state. A task may not, since frames are observed while it runs.
"""

from collections.abc import Callable, Generator
from typing import Any, TypeVar

Result = TypeVar("Result")
Steps = Generator[Callable[[], Any], Any, Result]


class Cancelled(Exception):
    pass


def compute(task: Callable[..., Result], *arguments: Any) -> Steps[Result]:
    """As `result = yield from compute(function, ...)`."""
    return (yield lambda: task(*arguments))


class Job:
    def __init__(self, steps: Steps[None], urgent: bool = False) -> None:
        self.urgent = urgent  # it is short, and a camera is served frozen until it is done
        self.is_cancelled = False
        self._steps, self._result = steps, None
        self._task: Callable[[], Any] = lambda: None

    def run_task(self) -> None:
        try:
            self._result = self._task()
        except Cancelled:
            self.is_cancelled = True

    def advance(self) -> bool:
        """Goes on to the next task. Returns whether there is one."""
        try:
            if not self.is_cancelled:
                self._task, self._result = self._steps.send(self._result), None
        except StopIteration:
            return False
        return not self.is_cancelled
