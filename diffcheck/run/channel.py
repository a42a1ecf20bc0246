"""Messages between our own processes, over a private socket pair. Arrays are not copied.

No memory is shared, so none can be left behind, or be corrupted by a kernel.
"""

import os
import pickle
import queue
import socket
import struct
import threading
import traceback
from collections.abc import Callable
from typing import Any

_BUFFER_BYTES = 2**22  # the system may grant less


def pair() -> tuple[socket.socket, socket.socket]:
    """With room for most messages, so that a sender seldom waits."""
    ends = socket.socketpair()
    for end in ends:
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
    return ends


def send(connection: socket.socket, message: Any) -> None:
    buffers: list[pickle.PickleBuffer] = []

    def stays_inside(buffer: pickle.PickleBuffer) -> bool:
        small = buffer.raw().nbytes < 2**16  # then a copy is cheaper than a system call
        if not small:
            buffers.append(buffer)
        return small

    body = pickle.dumps(message, 5, buffer_callback=stays_inside)
    lengths = [len(body), *(buffer.raw().nbytes for buffer in buffers)]
    connection.sendall(struct.pack(f"I{len(lengths)}Q", len(lengths), *lengths) + body)
    for buffer in buffers:
        connection.sendall(buffer.raw())


def receive(connection: socket.socket) -> Any:
    """The next message. Raises EOFError if the other process is gone."""
    (count,) = struct.unpack_from("I", _read(connection, struct.calcsize("I0Q")))
    lengths = struct.unpack(f"{count}Q", _read(connection, 8 * count))
    body, *buffers = (_read(connection, length) for length in lengths)
    return pickle.loads(body, buffers=buffers)


class Overlapped:
    """Sends and receives in threads, so that neither side waits for the other to be listening."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._received: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._unsent: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.send, self.receive = self._unsent.put, self._received.get
        for step in (self._send_one, self._receive_one):
            threading.Thread(target=_repeat, args=(step,), daemon=True).start()

    def _send_one(self) -> None:
        send(self._connection, self._unsent.get())

    def _receive_one(self) -> None:
        self._received.put(receive(self._connection))


def _repeat(step: Callable[[], None]) -> None:
    """Without either thread its process is of no use."""
    try:
        while True:
            step()
    except (EOFError, ConnectionError):
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        os._exit(70)


def _read(connection: socket.socket, length: int) -> bytearray:
    data = bytearray(length)
    rest = memoryview(data)
    while rest:
        try:
            received = connection.recv_into(rest, 0, socket.MSG_WAITALL)
        except ConnectionError:
            received = 0
        if not received:
            raise EOFError
        rest = rest[received:]
    return data
