"""Lets one process open a descriptor that another one holds, such as a segment's or a pipe's.

The usual way is /proc/<pid>/fd, which needs nothing of the holder. The kernel closes that folder to
others once a process has changed its user or group, or runs with file capabilities. Such a process
starts a thread that passes its descriptors over a Unix socket instead.
"""

import ctypes
import errno
import os
import socket
import struct
import threading
import uuid
from contextlib import suppress
from typing import NamedTuple

_PR_GET_DUMPABLE, _PR_SET_DUMPABLE = 3, 4
_CREDENTIALS = struct.Struct("iII")  # process, user, group
_REQUEST = struct.Struct("qQQ")  # descriptor, device, inode

_prctl = ctypes.CDLL(None).prctl
_prctl.argtypes = (ctypes.c_int, *[ctypes.c_ulong] * 4)


class Handle(NamedTuple):
    """Where another process finds a descriptor, and how it knows that it found the right one."""

    pid: int
    fd: int
    device: int
    inode: int
    address: str | None = None  # of the holder's socket, if /proc will not do


def offer(fd: int) -> Handle:
    """Return the handle with which other processes of this user open `fd`, while it stays open."""
    handle = Handle(os.getpid(), fd, *_identity(fd))
    return handle if _is_open_in_proc() else _server.offer(handle)


def reopen(handle: Handle, flags: int) -> int:
    """Return a new descriptor of the handle's file, or raise FileNotFoundError if it is closed."""
    # The number may by now belong to a pipe or a device. O_PATH pins the file without opening it.
    try:
        pinned = os.open(f"/proc/{handle.pid}/fd/{handle.fd}", os.O_PATH)
    except (FileNotFoundError, ProcessLookupError, PermissionError) as error:
        if handle.address is not None:
            return _request(handle, handle.address)
        if isinstance(error, PermissionError):
            raise
        raise _gone(handle) from None
    try:
        if _identity(pinned) != (handle.device, handle.inode):
            raise _gone(handle)
        return os.open(f"/proc/self/fd/{pinned}", flags)
    finally:
        os.close(pinned)


def open_to_parent() -> None:
    """Make this worker's descriptors readable in /proc by the process that started it.

    The socket would not do for a worker, whose fit may hold the GIL for good. A worker that has
    just started holds nothing from a more privileged past, and needs no way back to it.
    """
    if not _is_open_in_proc():
        os.setresgid(*[os.getegid()] * 3)
        os.setresuid(*[os.geteuid()] * 3)
        _prctl(_PR_SET_DUMPABLE, 1, 0, 0, 0)


def check_peer(peer: socket.socket) -> None:
    """Raise PermissionError if the other end is another user's. An abstract socket has no mode."""
    answer = peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    if _CREDENTIALS.unpack(answer)[1] != os.geteuid():
        raise PermissionError("the other end belongs to another user")
    peer.setblocking(True)  # whatever `socket.setdefaulttimeout` says


class _Server:
    """Passes on the descriptors that this process has offered, and no others."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._offered: dict[int, tuple[int, int]] = {}
        self._listener: socket.socket | None = None
        self._address = f"\0shmtune-{uuid.uuid4().hex}"  # abstract, so no death leaves a file

    def offer(self, handle: Handle) -> Handle:
        with self._lock:
            self._offered[handle.fd] = handle.device, handle.inode
            if self._listener is None:
                self._listener = listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
                listener.setblocking(True)
                listener.bind(self._address)
                listener.listen(socket.SOMAXCONN)
                threading.Thread(target=self._accept, args=(listener,), daemon=True).start()
        return handle._replace(address=self._address)

    def reset_after_fork(self) -> None:
        if self._listener is not None:
            self._listener.close()
        vars(self).update(vars(_Server()))

    def _accept(self, listener: socket.socket) -> None:
        while True:
            with suppress(OSError, RuntimeError):  # out of descriptors or threads
                # A thread for each request, so that a suspended worker holds up no other.
                peer = listener.accept()[0]
                threading.Thread(target=self._answer, args=(peer,), daemon=True).start()

    def _answer(self, peer: socket.socket) -> None:
        with peer, suppress(OSError, struct.error):
            check_peer(peer)
            fd, device, inode = _REQUEST.unpack(peer.recv(_REQUEST.size))
            if self._offered.get(fd) == (device, inode):
                copy = os.dup(fd)  # so that the number cannot change its meaning after the check
                try:
                    if _identity(copy) == (device, inode):
                        socket.send_fds(peer, [b"."], [copy])
                finally:
                    os.close(copy)


_server = _Server()
os.register_at_fork(after_in_child=_server.reset_after_fork)


def _request(handle: Handle, address: str) -> int:
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as peer, suppress(ConnectionError):
        peer.setblocking(True)
        peer.connect(address)
        peer.send(_REQUEST.pack(handle.fd, handle.device, handle.inode))
        for fd in socket.recv_fds(peer, 1, 1)[1]:
            os.set_inheritable(fd, False)
            return fd
    raise _gone(handle)


def _is_open_in_proc() -> bool:
    """Whether the kernel's check lets a process with this one's user and group in."""
    one_identity = len(set(os.getresuid())) == len(set(os.getresgid())) == 1
    return one_identity and _prctl(_PR_GET_DUMPABLE, 0, 0, 0, 0) == 1


def _identity(fd: int) -> tuple[int, int]:
    status = os.fstat(fd)
    return status.st_dev, status.st_ino


def _gone(handle: Handle) -> OSError:
    return FileNotFoundError(
        errno.ENOENT,
        f"The shared memory is gone: its owner, process {handle.pid}, has closed it or ended",
    )
