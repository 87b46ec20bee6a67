"""Messages on their way to one client. Adding one never waits, so a client that stops reading delays nobody."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator

SKIP_PASSING_NEWS_ABOVE = 1 << 20
DISCONNECT_ABOVE = 32 << 20


class Outbox:
    def __init__(self, connection: asyncio.Transport | None) -> None:
        self._messages: deque[str | bytes] = deque()
        self._size, self._is_closed = 0, False
        self._has_news = asyncio.Event()
        self._connection = connection

    def put(self, message: str | bytes, is_passing: bool = False) -> None:
        """A passing message, such as a preview, is one that the next makes obsolete."""
        if self._is_closed or (is_passing and self._size > SKIP_PASSING_NEWS_ABOVE):
            return
        if self._size > DISCONNECT_ABOVE:
            self._messages.clear()
            self.close()
            if self._connection:
                self._connection.abort()
            return
        self._messages.append(message)
        self._size += len(message)
        self._has_news.set()

    def close(self) -> None:
        """End the iteration, after the messages that are waiting."""
        self._is_closed = True
        self._has_news.set()

    async def __aiter__(self) -> AsyncIterator[str | bytes]:
        while self._messages or not self._is_closed:
            if self._messages:
                self._size -= len(self._messages[0])
                yield self._messages.popleft()
            else:
                self._has_news.clear()
                await self._has_news.wait()
