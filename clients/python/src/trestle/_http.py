"""As much of HTTP/1.1 as a gateway and the proxies before it need. With http.client, a call of a small model takes half as long again."""

import io
import selectors
import socket
import ssl
from collections.abc import Sequence
from dataclasses import dataclass

_LONGEST_LINE = 1 << 16
# Copying this much is quicker than another write, which wakes the server once more.
_LONGEST_JOINED = 1 << 16
# The default selector makes a file, and plain select fails on a file with a high number.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


@dataclass
class Reply:
    """The head of a reply, and the stream from which the `left` bytes of its body are read."""

    status: int
    headers: dict[bytes, bytes]
    stream: io.BufferedIOBase
    left: int

    def fill(self, buffer: memoryview) -> None:
        if len(buffer) > self.left or self.stream.readinto(buffer) < len(buffer):
            raise ConnectionError("the reply is cut short")
        self.left -= len(buffer)

    def read(self, length: int | None = None) -> bytearray:
        data = bytearray(self.left if length is None else length)
        self.fill(memoryview(data))
        return data


class Connection:
    def __init__(self, host: str, port: int, timeout: float | None, tls: ssl.SSLContext | None) -> None:
        self._socket = socket.create_connection((host, port), timeout)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls is not None:
            self._socket = tls.wrap_socket(self._socket, server_hostname=host)
        self._stream = self._socket.makefile("rb")
        self._selector = _Selector()
        self._selector.register(self._socket, selectors.EVENT_READ)

    def close(self) -> None:
        self._stream.close()
        self._socket.close()

    def has_ended(self) -> bool:
        """Reports whether the other side has closed a connection that is idle."""
        return bool(self._selector.select(0))

    def ask(self, request: Sequence[bytes | memoryview]) -> Reply:
        if sum(map(len, request)) <= _LONGEST_JOINED:
            request = [b"".join(request)]
        try:
            for part in request:
                self._socket.sendall(part)
        except (BrokenPipeError, ConnectionResetError, ssl.SSLEOFError):
            pass  # the server may have said why it stopped reading
        start = self._line()
        if not start.startswith(b"HTTP/1.") or not start[9:12].isdigit():
            raise ConnectionError("the reply is not HTTP/1.1, which a gRPC port does not speak")
        status, headers = int(start[9:12]), self._headers()
        if status < 200:
            return self.ask(())
        if b"content-length" in headers:
            return Reply(status, headers, self._stream, int(headers[b"content-length"]))
        body = self._chunks() if b"transfer-encoding" in headers else self._stream.read()
        return Reply(status, headers, io.BytesIO(body), len(body))

    def _line(self) -> bytes:
        if not (line := self._stream.readline(_LONGEST_LINE)):
            raise ConnectionError("the connection has closed")
        return line.rstrip()

    def _headers(self) -> dict[bytes, bytes]:
        headers = {}
        while line := self._line():
            name, _, value = line.partition(b":")
            headers[name.lower()] = value.strip()
        return headers

    def _chunks(self) -> bytes:
        chunks = []
        while length := int(self._line().partition(b";")[0], 16):
            chunks.append(self._stream.read(length))
            self._line()
        self._headers()
        return b"".join(chunks)
