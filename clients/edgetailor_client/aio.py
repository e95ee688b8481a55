"""The asyncio client."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from edgetailor_client.async_channel import AsyncChannel
from edgetailor_client.core import Core, Question
from edgetailor_client.errors import Refused, StaleShrink, Timeout
from edgetailor_client.events import EventQuery
from edgetailor_client.feed import RESUBSCRIBE_SECONDS
from edgetailor_client.protocol import Event, Message, Notice, Result

if TYPE_CHECKING:
    from edgetailor_client.frames import Colour, Frame


class AsyncClient(Core[AsyncChannel]):
    """The calls of `Client`, for one event loop. Any number may be in flight at once."""

    _channel_type = AsyncChannel

    def classify(
        self,
        frame: Frame,
        camera: str = "default",
        *,
        colour: Colour = "rgb",
        captured: float | None = None,
        deadline_ms: float | None = None,
    ) -> Coroutine[Any, Any, Result]:
        """The frame is read during the call, not when it is awaited, so its buffer may be reused at once."""
        question = Question(frame, camera, colour, captured, deadline_ms)
        return self._ask(question, *self._message(question, detach=True))

    async def correct(self, frame_id: int, label: str, *, new: bool = False) -> None:
        await self.command("correct", frame_id=int(frame_id), label=label, new=bool(new))

    async def events(
        self, camera: str | None = None, label: str | None = None, since: float | None = None, *, follow: bool = False
    ) -> AsyncIterator[Event]:
        query = EventQuery(camera, label, since, follow)
        while query.fields:
            await asyncio.sleep(query.pause)
            with suppress(*[Timeout, Refused] * query.is_following):
                for event in query.take(await self.command("events", **query.fields)):
                    yield event

    async def status(self) -> Message:
        return await self.command("status")

    async def command(self, op: str, **fields: Any) -> Message:
        return await self._channel(self._operators_endpoint()).ask(op, fields)

    async def subscribe(
        self, camera: str | None = None, *, changes: bool = False, rare: bool = False
    ) -> AsyncIterator[Notice]:
        """Results from the first iteration on."""
        loop, thread = asyncio.get_running_loop(), ThreadPoolExecutor(1)
        feed = await loop.run_in_executor(thread, self._feed, camera, changes, rare)
        try:
            while True:
                if notice := await loop.run_in_executor(thread, feed.get, RESUBSCRIBE_SECONDS):
                    yield notice
        finally:
            thread.submit(feed.close)
            thread.shutdown(wait=False)

    async def _ask(self, question: Question, fields: Message, payload: bytes) -> Result:
        channel = self._channel(self.endpoint)
        try:
            return self._result(question, await channel.ask("classify", fields, payload))
        except StaleShrink:
            return self._result(question, await channel.ask("classify", *question.message()))

    async def __aenter__(self) -> AsyncClient:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()
