"""Limits that no route can set: on a request's headers, and on a client that stops reading its reply."""

import asyncio
from typing import Self

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from proxy.messages.codec import encode
from proxy.messages.errors import ApiError

HEADER_BYTES = 64 << 10
HEADER_SECONDS = 30.0


class LimitedHttp(HttpToolsProtocol):
    """Uvicorn by itself waits for ever, for headers or for a client to read, and takes any amount of headers."""

    stall_seconds = 60.0
    _stall: asyncio.TimerHandle | None = None
    _deadline: asyncio.TimerHandle | None = None
    _header_bytes: int | None = 0  # None once the headers are complete

    @classmethod
    def waiting(cls, stall_seconds: float) -> type[Self]:
        """Uvicorn takes a class, and passes it nothing of ours."""
        return type(cls.__name__, (cls,), {"stall_seconds": stall_seconds})

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.access_log = False  # a URL can hold the words of a search
        # So that we hear of any bytes that cannot be sent. Even a few keep a closed connection open.
        transport.set_write_buffer_limits(0)
        self._start_waiting()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_waiting()
        self._stop_watching()
        super().connection_lost(exc)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._watch(None)

    def resume_writing(self) -> None:
        self._stop_watching()
        super().resume_writing()

    def data_received(self, data: bytes) -> None:
        if self.cycle and self.cycle.response_complete:  # the next request, or the rest of a body that was refused
            self._start_waiting()
        super().data_received(data)
        if self._header_bytes is not None:
            self._header_bytes += len(data)
            if self._header_bytes > HEADER_BYTES:
                self._refuse(ApiError(431, f"the headers are larger than {HEADER_BYTES >> 10} KB"))

    def on_message_begin(self) -> None:
        self._header_bytes = 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._header_bytes = None
        self._stop_waiting()
        super().on_headers_complete()

    def _watch(self, unsent_before: int | None) -> None:
        """A client may read as slowly as it likes. One that reads nothing is dropped, which ends its call upstream."""
        if (unsent := self.transport.get_write_buffer_size()) == unsent_before:
            self.transport.abort()
        else:
            self._stall = self.loop.call_later(self.stall_seconds, self._watch, unsent)

    def _stop_watching(self) -> None:
        if self._stall:
            self._stall.cancel()

    def _start_waiting(self) -> None:
        if self._deadline is None:
            late = ApiError(408, f"the headers did not arrive within {HEADER_SECONDS:g} s")
            self._deadline = self.loop.call_later(HEADER_SECONDS, self._refuse, late)

    def _stop_waiting(self) -> None:
        if self._deadline:
            self._deadline.cancel()
            self._deadline = None

    def _refuse(self, error: ApiError) -> None:
        # Only a request that has begun gets an answer, and not in the middle of another's.
        if self._header_bytes and (self.cycle is None or self.cycle.response_complete):
            head = b"content-type: application/json\r\nconnection: close\r\n\r\n"
            self.transport.write(STATUS_LINE[error.status] + head + encode(error.body()))
        self.transport.close()
