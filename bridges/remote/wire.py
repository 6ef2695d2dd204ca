"""Messages between processes: msgpack, with arrays of numbers or text, and no pickle."""

import struct
from collections.abc import Sized
from typing import IO, Any

import msgpack
import numpy as np

MAX_VALUES = 100_000
"""In one message, where an array counts as one. A byte on the wire can be a whole object here."""
_LENGTH = struct.Struct("<Q")
_ARRAY = 1
_KINDS = "biufU"


def _pack_array(value: Any) -> Any:
    array = np.asarray(value)
    if array.dtype.name.startswith(("bfloat", "float8")):
        # NumPy alone has no such types, and float32 holds them exactly.
        array = array.astype(np.float32)
    if array.dtype.kind not in _KINDS:
        raise TypeError(f"Cannot send {type(value).__name__} of type {array.dtype}.")
    if array.ndim == 0:
        return array.item()
    return msgpack.ExtType(_ARRAY, msgpack.packb([array.dtype.str, array.shape, array.tobytes()]))


def _unpack_array(code: int, data: bytes) -> np.ndarray:
    dtype, shape, raw = msgpack.unpackb(data, max_array_len=64, max_map_len=0)
    if code != _ARRAY or not isinstance(dtype, str) or np.dtype(dtype).kind not in _KINDS:
        raise ValueError("it holds something other than an array of numbers or text")
    return np.frombuffer(raw, dtype).reshape(shape)


def pack(message: Any) -> bytes:
    """Plain data and arrays as bytes. Anything else raises TypeError."""
    return msgpack.packb(message, default=_pack_array)


def unpack(data: bytes) -> Any:
    """A message, with lists as tuples and arrays read-only. Any other bytes raise ValueError.

    >>> unpack(pack({"sizes": [1, 2], "mask": np.array([True, False])}))
    {'sizes': (1, 2), 'mask': array([ True, False])}
    """
    values = 0

    def counted(container: Sized) -> Sized:
        nonlocal values
        values += len(container)
        if values > MAX_VALUES:
            raise ValueError(f"it holds more than {MAX_VALUES:,} values")
        return container

    try:
        return msgpack.unpackb(
            data,
            ext_hook=_unpack_array,
            use_list=False,
            list_hook=counted,
            object_hook=counted,
            max_array_len=MAX_VALUES,
            max_map_len=MAX_VALUES,
        )
    except msgpack.StackError:
        raise ValueError("it nests too deeply") from None
    except msgpack.FormatError:
        raise ValueError("it is not msgpack") from None
    except (ValueError, TypeError, OverflowError, SyntaxError) as error:
        raise ValueError(str(error) or "it is not msgpack") from None


def send(stream: IO[bytes], message: Any) -> None:
    """Write one message to a pipe, after its length."""
    body = pack(message)
    stream.write(_LENGTH.pack(len(body)) + body)
    stream.flush()


def receive(stream: IO[bytes]) -> Any:
    """The next message on a pipe. Raises EOFError once the other side is gone."""

    def read(size: int) -> bytes:
        data = stream.read(size)
        if len(data) < size:
            raise EOFError
        return data

    (size,) = _LENGTH.unpack(read(_LENGTH.size))
    return unpack(read(size))
