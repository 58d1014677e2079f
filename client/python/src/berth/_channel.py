"""Requests and answers in frames, repeated when a connection breaks."""

import itertools
import os
import socket
import struct
import time
import weakref
from collections import deque
from contextlib import suppress

from google.protobuf.message import DecodeError

from berth._dial import Dialer, SocketMissing, is_refusal
from berth._errors import Denied, Error, Limit, TimedOut, Unavailable, error_of
from berth._pb.wire_pb2 import PROTOCOL_CURRENT, Envelope

_MAX_FRAME_BYTES = 16 << 20
_LENGTH = struct.Struct(">I")
# So that even a timeout of 0 gives the scheduler the time to say that there is no need to wait.
_SHORTEST_WAIT = 0.1
_LONGEST_TIMEOUT = 2e6  # One that is longer is none, since poll() takes an int of milliseconds.
_ANSWER_SECONDS = 30
_MISSING_SOCKET_SECONDS = 3
_FIRST_PAUSE = 0.02
_LONGEST_PAUSE = 0.5
# A scheduler that hangs up on one request at once this often in a row will not answer it.
_MAX_REPEATS = 50
_MAX_IDLE_CONNECTIONS = 8


class Deadline:
    """Spreads one timeout over several steps."""

    def __init__(self, seconds: float | None) -> None:
        self._end = None
        if seconds is not None and seconds < _LONGEST_TIMEOUT:
            self._end = time.monotonic() + seconds

    def left(self) -> float | None:
        return None if self._end is None else max(0.0, self._end - time.monotonic())

    def has_passed(self) -> bool:
        return self.left() == 0


def _read(connection: socket.socket, size: int) -> bytes:
    pieces = []
    while size > 0:
        pieces.append(connection.recv(size))
        if not pieces[-1]:
            raise ConnectionResetError
        size -= len(pieces[-1])
    return b"".join(pieces)


def _unless_failure(reply: Envelope) -> Envelope:
    if reply.HasField("failure"):
        raise error_of(reply.failure)
    return reply


def _close_all(idle: deque[tuple[int, socket.socket]]) -> None:
    with suppress(IndexError):
        while True:
            idle.pop()[1].close()


class Channel:
    """Each request has a connection to itself while it lasts, so threads may share a channel."""

    def __init__(self, dialer: Dialer, patience: float) -> None:
        self.address = dialer.address
        self._patience = patience
        self._dialer = dialer
        self._request_ids = itertools.count(1)
        self._idle: deque[tuple[int, socket.socket]] = deque()  # With the process that made each.
        weakref.finalize(self, _close_all, self._idle)
        self._put_back(dialer.dial())

    def close(self) -> None:
        _close_all(self._idle)

    def ask(self, request: Envelope) -> Envelope:
        """For a request that is answered at once. A Failure is raised."""
        return _unless_failure(self._call(request, Deadline(None), _ANSWER_SECONDS))

    def wait(self, request: Envelope, deadline: Deadline | None = None) -> Envelope:
        """For one that may take any time. The deadline also holds while the scheduler is away."""
        return _unless_failure(self._call(request, deadline or Deadline(None), None))

    def wait_for_node(self, request: Envelope) -> Envelope:
        """For one that a node answers, which may be offline for a while."""
        give_up = None
        while (reply := self._call(request, Deadline(None), None)).HasField("failure"):
            give_up = give_up or Deadline(2 * self._patience)
            error = error_of(reply.failure)
            if not isinstance(error, Unavailable) or give_up.has_passed():
                raise error
            time.sleep(_SHORTEST_WAIT)
        return reply

    def _call(self, request: Envelope, deadline: Deadline, limit: float | None) -> Envelope:
        request.protocol = PROTOCOL_CURRENT
        request.request_id = next(self._request_ids)
        body = request.SerializeToString()
        if len(body) > _MAX_FRAME_BYTES:
            raise Limit("the request is above the limit of 16M")
        repeats = 0
        while repeats < _MAX_REPEATS:
            connection = self._take() or self._redial(deadline)
            left = deadline.left()
            connection.settimeout(limit if left is None else max(left, _SHORTEST_WAIT))
            asked_at = time.monotonic()
            if (reply := self._exchange(connection, body, left is not None)) is not None:
                return reply
            repeats = 0 if time.monotonic() - asked_at > _SHORTEST_WAIT else repeats + 1
            time.sleep(_FIRST_PAUSE if repeats > 1 else 0)
        raise Unavailable(f"the scheduler at {self.address} keeps closing the connection")

    def _exchange(self, connection: socket.socket, body: bytes, timed: bool) -> Envelope | None:
        """None if the connection broke. It is kept only after a whole answer."""
        reply = None
        try:
            # A scheduler that hangs up may have said why, so reading goes on.
            with suppress(ConnectionError):
                connection.sendall(_LENGTH.pack(len(body)) + body)
            (size,) = _LENGTH.unpack(_read(connection, _LENGTH.size))
            if size > _MAX_FRAME_BYTES:
                raise DecodeError
            reply = Envelope.FromString(_read(connection, size))
        except DecodeError:
            raise Error(f"what answers at {self.address} is not Berth's scheduler") from None
        except OSError as error:
            if is_refusal(error):
                raise Denied(f"the scheduler at {self.address} broke off: {error}") from None
            # With a number, it is the kernel that has given the connection up.
            if isinstance(error, TimeoutError) and error.errno is None:
                if timed:
                    raise TimedOut("the timeout has passed") from None
                raise Unavailable(f"the scheduler at {self.address} did not answer") from None
        finally:
            if reply is None:
                connection.close()
        if reply is not None:
            self._put_back(connection)
        return reply

    def _take(self) -> socket.socket | None:
        with suppress(IndexError):
            while True:
                process, connection = self._idle.pop()
                if process == os.getpid():
                    return connection
                connection.close()  # After a fork it is the parent's.
        return None

    def _put_back(self, connection: socket.socket) -> None:
        if len(self._idle) < _MAX_IDLE_CONNECTIONS:
            self._idle.append((os.getpid(), connection))
        else:
            connection.close()

    def _redial(self, deadline: Deadline) -> socket.socket:
        patience = Deadline(self._patience)
        missing: Deadline | None = None
        pause = _FIRST_PAUSE
        while True:
            try:
                return self._dialer.dial()
            except Unavailable as error:
                if deadline.has_passed():
                    raise TimedOut(f"the timeout has passed: {error}") from None
                if isinstance(error, SocketMissing):
                    missing = missing or Deadline(_MISSING_SOCKET_SECONDS)
                else:
                    missing = None
                if patience.has_passed() or (missing and missing.has_passed()):
                    raise
            time.sleep(min(pause, deadline.left() or pause))
            pause = min(2 * pause, _LONGEST_PAUSE)
