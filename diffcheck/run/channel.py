"""Messages between our own processes, over a private socket pair. Arrays are not copied."""

import pickle
import socket
import struct
from typing import Any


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
