"""Sockets between unrelated processes of one user. They are abstract, which only Linux offers.

Such a socket leaves no file however its process dies. It has no permissions either, so each end
checks whose the other is.
"""

import os
import socket
import struct

_CREDENTIALS = struct.Struct("iII")  # process, user, group


def address_of(name: str) -> str:
    return f"\0shmtune-{name}"


def check_peer(peer: socket.socket) -> None:
    """Raise PermissionError if the other end is another user's."""
    answer = peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    if _CREDENTIALS.unpack(answer)[1] != os.geteuid():
        raise PermissionError("the other end belongs to another user")
