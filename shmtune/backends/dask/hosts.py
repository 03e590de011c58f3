"""Says which Dask workers are on one host, and passes segments' descriptors between them.

Their messages go through the scheduler, so no descriptor can travel with one. Each holder has a
thread that answers a key with its descriptor. Holders run no fits, and only tasks wait for them.
"""

import os
import socket
import threading
import time
from contextlib import suppress

from shmtune.backends.peers import address_of, check_peer
from shmtune.memory import Handle, Segment
from shmtune.memory.segment import KEY_BYTES, holder_name
from shmtune.memory.usage import read

PATIENCE = 30.0  # seconds, after which a holder that does not answer counts as gone

_listeners: dict[str, socket.socket] = {}  # by holder: this process's, if it has one
_lock = threading.Lock()


def join_host() -> str:
    """Lend this process's segments to its host, and return text that is equal for all of the host.

    A name or an address would not do: containers on one machine may share both and no memory.
    Without Linux's abstract sockets, each process is a host of its own.
    """
    if not (boot := read("/proc/sys/kernel/random/boot_id")):
        return holder_name()
    _listen()
    namespaces = [os.path.realpath(f"/proc/self/ns/{kind}") for kind in ("net", "pid", "user")]
    label = read("/proc/self/attr/current")  # of SELinux or AppArmor
    numbers = (path.rpartition("/")[2] for path in namespaces)
    return " ".join([boot, *numbers, label, str(os.geteuid())])


def borrow(handle: Handle) -> Segment:
    """Open a segment of this host. Raises FileNotFoundError if its holder does not lend it."""
    with suppress(FileNotFoundError):
        return Segment.open(handle)
    refusals = ConnectionError, TimeoutError, BlockingIOError, PermissionError, FileNotFoundError
    with socket.socket(socket.AF_UNIX) as peer, suppress(*refusals):
        peer.settimeout(PATIENCE)
        peer.connect(address_of(handle.holder))
        check_peer(peer)
        peer.sendall(handle.key)
        for fd in socket.recv_fds(peer, 1, 1)[1]:
            return Segment.receive(handle.key, fd)
    return Segment.open(handle)


def _listen() -> None:
    with _lock:
        if (listener := _listeners.get(name := holder_name())) is not None:
            return listener.listen(socket.SOMAXCONN)  # which shows peers the user that it has now
        listener = socket.socket(socket.AF_UNIX)
        listener.setblocking(True)  # whatever `socket.setdefaulttimeout` says
        listener.bind(address_of(name))
        listener.listen(socket.SOMAXCONN)
        _listeners[name] = listener
        threading.Thread(target=_accept, args=(listener,), name="shmtune-host", daemon=True).start()


def _accept(listener: socket.socket) -> None:
    while True:
        try:
            # A thread for each request, so that a suspended borrower holds up no other.
            threading.Thread(target=_lend, args=(listener.accept()[0],), daemon=True).start()
        except (OSError, RuntimeError):  # out of descriptors or threads
            time.sleep(0.1)


def _lend(peer: socket.socket) -> None:
    with peer, suppress(OSError):
        check_peer(peer)
        peer.settimeout(PATIENCE)
        with Segment.open(Handle(peer.recv(KEY_BYTES), holder_name())) as segment:
            socket.send_fds(peer, [b"."], [segment.fileno()])


def _close_after_fork() -> None:
    """A copy of the socket would keep borrowers waiting after the parent's death."""
    while _listeners:
        _listeners.popitem()[1].close()


os.register_at_fork(after_in_child=_close_after_fork)
