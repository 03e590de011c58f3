"""Messages between the caller and a worker, each with the descriptors of the segments it names.

The kernel keeps a descriptor that is on its way. So the receiver needs nothing more of the sender,
which may by then be dead, suspended, another user, or in a fit that holds the GIL for good.

    a frame:  | call | number of segments | length | the segments' keys | payload |

Many segments take several frames, of which all but the last have no payload and a length of -1.
"""

import errno
import os
import socket
import struct
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from shmtune.memory.segment import KEY_BYTES, Segment

_HEADER = struct.Struct("<QQq")
_BATCH = 32  # descriptors in a frame. The receiver needs room for them even if it has them already
_READ = 1 << 16  # bytes
_BUFFER = 1 << 17  # bytes; macOS would give 8,192
# A user may have only so many descriptors on their way. macOS refuses those that have no room.
_NOT_NOW = (errno.EAGAIN, errno.ETOOMANYREFS, errno.EMSGSIZE, errno.ENOBUFS)

_Frame = tuple[memoryview, Sequence[Segment]]


class Message(NamedTuple):
    """Handles in the payload open their segments for as long as this lives."""

    call: int
    payload: bytearray
    segments: list[Segment]


class Channel:
    """One end of a socket pair, which it takes over. Only a worker's end `waits` for the other."""

    def __init__(self, end: socket.socket, waits: bool) -> None:
        end.setblocking(waits)
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER)
        end.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER)
        self._socket, self._waits = end, waits
        self._unsent = deque[_Frame]()
        self._unread, self._descriptors = bytearray(), deque[int]()  # of unfinished frames
        self._segments: list[Segment] = []  # of an unfinished message
        self._arrived = deque[Message]()
        self._lock, self._is_sending = threading.RLock(), False

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, call: int, payload: bytes, segments: Sequence[Segment]) -> None:
        """Send a message. What the caller's end cannot send now is left to `flush`."""
        *full, last = [segments[at : at + _BATCH] for at in range(0, len(segments) or 1, _BATCH)]
        frames = [_frame(call, -1, b"", batch) for batch in full]
        frames.append(_frame(call, len(payload), payload, last))
        with self._lock:  # a fit's threads may all warn or log at once
            self._unsent += frames
            self.flush()

    def flush(self) -> None:
        """Send what is left of earlier messages."""
        if self._is_sending:  # a finalizer or a signal handler has sent something in mid-message
            return
        try:
            self._is_sending = True
            while self._unsent:
                if not self._send_piece():
                    if not self._waits:
                        return
                    time.sleep(0.005)
        finally:
            self._is_sending = False

    def _send_piece(self) -> bool:
        data, segments = self._unsent[0]
        try:
            if segments:
                n_sent = socket.send_fds(self._socket, [data], [each.fileno() for each in segments])
            else:
                n_sent = self._socket.send(data)
        except OSError as error:
            if error.errno in _NOT_NOW:
                return False
            raise
        if n_sent < len(data):
            self._unsent[0] = data[n_sent:], ()
        else:
            self._unsent.popleft()
        return True

    def receive(self) -> Iterator[Message]:
        """At the caller's end, yield the messages that have arrived whole."""
        with suppress(BlockingIOError):
            while self._read():
                pass
        while self._arrived:
            yield self._arrived.popleft()

    def wait_for(self, call: int) -> Message:
        """At a worker's end, return this call's message, and drop any before it."""
        while self._arrived or self._read():
            if self._arrived and (message := self._arrived.popleft()).call == call:
                return message
        raise EOFError("The caller has ended.")

    def forget(self) -> None:
        """Drop all that has been read."""
        for held in (self._unread, self._segments, self._arrived):
            held.clear()
        while self._descriptors:
            os.close(self._descriptors.pop())

    def close(self) -> None:
        self.forget()
        self._unsent.clear()
        self._socket.close()

    def _read(self) -> bool:
        data, descriptors, flags, _ = socket.recv_fds(self._socket, _READ, _BATCH)
        self._descriptors += descriptors
        self._unread += data
        if flags & socket.MSG_CTRUNC:
            fix = "Raise the limit, as with `ulimit -n 4096`, or share fewer separate arrays"
            raise OSError(errno.EMFILE, f"Too many open files to receive shared memory. {fix}")
        while self._take_frame():
            pass
        return bool(data)

    def _take_frame(self) -> bool:
        if len(unread := self._unread) < _HEADER.size:
            return False
        call, n_segments, length = _HEADER.unpack_from(unread)
        start = _HEADER.size + n_segments * KEY_BYTES
        if len(unread) < (end := start + max(length, 0)):
            return False
        for at in range(_HEADER.size, start, KEY_BYTES):
            key = bytes(unread[at : at + KEY_BYTES])
            self._segments.append(Segment.receive(key, self._descriptors.popleft()))
        if length >= 0:
            self._arrived.append(Message(call, unread[start:end], self._segments))
            self._segments = []
        del unread[:end]
        return True


def _frame(call: int, length: int, payload: bytes, segments: Sequence[Segment]) -> _Frame:
    header = _HEADER.pack(call, len(segments), length)
    return memoryview(b"".join([header, *(each.key for each in segments), payload])), segments
