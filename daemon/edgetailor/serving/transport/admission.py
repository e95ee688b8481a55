"""Frames that wait their turn. Cameras take turns, and under overload each loses its own oldest frames."""

from collections import OrderedDict, deque
from collections.abc import Callable
from typing import NamedTuple

from edgetailor_client.errors import EdgetailorError
from edgetailor_client.protocol import Message

MOST_FRAMES = 4096
MOST_BYTES = 64 * 2**20
PIPELINE_WINDOW = 8  # a client that keeps no more than this in flight is made to wait for room, and loses nothing

Outcome = Message | EdgetailorError


class Request(NamedTuple):
    camera: str
    header: Message
    payload: bytes | memoryview
    arrived: float
    deadline: float
    respond: Callable[[Outcome], None]


class Admission:
    def __init__(self, drop: Callable[[Request], None]) -> None:
        self._drop = drop
        self._queues: OrderedDict[str, deque[Request]] = OrderedDict()
        self.frames = self._bytes = 0

    def add(self, request: Request) -> None:
        if request.camera not in self._queues:
            self._queues[request.camera] = deque()
        self._queues[request.camera].append(request)
        self.frames += 1
        self._bytes += len(request.payload)

    def make_room(self) -> bool:
        """Whether another frame may be read. If not, it stays with ZeroMQ, which in time holds its sender back."""
        while self.frames >= MOST_FRAMES or self._bytes >= MOST_BYTES:
            longest = max(self._queues.values(), key=len)
            if len(longest) <= PIPELINE_WINDOW:
                return False
            self._drop(self._remove(longest))
        return True

    @property
    def has_backlog(self) -> bool:
        """Whether any camera is sending without waiting for its answers."""
        return self.frames > PIPELINE_WINDOW and any(len(queue) > PIPELINE_WINDOW for queue in self._queues.values())

    def take(self, stale_before: float) -> Request:
        """The next camera's oldest frame that is still fresh. Its newest is answered however late."""
        camera, queue = self._queues.popitem(last=False)
        while len(queue) > 1 and queue[0].arrived < stale_before:
            self._drop(self._remove(queue))
        request = self._remove(queue)
        if queue:
            self._queues[camera] = queue
        return request

    def _remove(self, queue: deque[Request]) -> Request:
        request = queue.popleft()
        self.frames -= 1
        self._bytes -= len(request.payload)
        return request
