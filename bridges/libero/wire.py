"""Messages between the client and its workers: msgpack, with numeric arrays and no pickle."""

import struct
from typing import IO, Any

import msgpack
import numpy as np

_LENGTH = struct.Struct("<Q")
_ARRAY = 1


def send(stream: IO[bytes], message: Any) -> None:
    def pack_array(value: Any) -> Any:
        array = np.asarray(value)
        if array.dtype.kind not in "biuf":
            raise TypeError(f"Cannot send {type(value).__name__} of type {array.dtype}.")
        if array.ndim == 0:
            return array.item()
        parts = [array.dtype.str, array.shape, array.tobytes()]
        return msgpack.ExtType(_ARRAY, msgpack.packb(parts))

    body = msgpack.packb(message, default=pack_array)
    stream.write(_LENGTH.pack(len(body)) + body)
    stream.flush()


def receive(stream: IO[bytes]) -> Any:
    """The next message, with lists as tuples. Raises EOFError once the other side is gone."""

    def read(size: int) -> bytes:
        data = stream.read(size)
        if len(data) < size:
            raise EOFError
        return data

    def unpack_array(_: int, data: bytes) -> np.ndarray:
        dtype, shape, raw = msgpack.unpackb(data)
        return np.frombuffer(raw, dtype).reshape(shape)

    (size,) = _LENGTH.unpack(read(_LENGTH.size))
    return msgpack.unpackb(read(size), ext_hook=unpack_array, use_list=False)
