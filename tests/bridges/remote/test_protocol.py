import dataclasses

import jax.numpy as jnp
import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import wamprobe_jax as wp
from wamprobe_jax.bridges.remote import protocol, wire
from wamprobe_jax.core.suite import Suite
from wamprobe_jax.toysim.gripper_catch import GripperCatch

LEAVES = st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.text("aé字 ") | st.floats()
DATA = st.recursive(
    LEAVES,
    lambda inner: (
        st.lists(inner)
        | st.lists(inner).map(tuple)
        | st.dictionaries(st.text("ab") | st.integers(0, 9), inner)
    ),
    max_leaves=10,
)


def crossed(value):
    return protocol.loads(protocol.dumps(value, "It"), "It")


@given(DATA)
def test_plain_data_keeps_its_types(value):
    assert repr(crossed(value)) == repr(value)


def test_a_task_and_capabilities_come_back_equal():
    task = GripperCatch().task
    provenance = wp.Provenance("abc", preprocessing={"mean": [0.5, 0.25]})
    capabilities = wp.Capabilities("é", resolution=(8, 6), provenance=provenance)
    assert crossed((task, capabilities)) == (task, capabilities)
    assert hash(crossed(task)) == hash(task)


@pytest.mark.parametrize("dtype", [np.str_, object, np.dtypes.StringDType()])
def test_text_arrays_cross(dtype):
    words = ["pick the 碗", "", "a"]
    assert crossed(np.array(words, dtype)).tolist() == words


def test_bfloat16_arrives_exactly_and_writable():
    arrived = crossed(jnp.asarray(np.array([1.5, -0.0078125], jnp.bfloat16)))
    assert (arrived.tolist(), arrived.dtype) == ([1.5, -0.0078125], np.float32)
    assert arrived.flags.writeable


def test_true_futures_and_python_objects_are_not_sent():
    @dataclasses.dataclass
    class Mine:
        size: int = 1

    loop = []
    loop.append(loop)
    for value in (Suite(None, None, np.ones(1)), Mine(), print, np.array([print]), 2**80, loop):
        with pytest.raises(wp.InputError, match="It cannot be sent"):
            protocol.dumps(value, "It")


def array(dtype, shape, raw):
    return msgpack.packb(msgpack.ExtType(1, msgpack.packb([dtype, shape, raw])))


def nested(depth):
    return wire.pack(None if depth == 0 else ["list", [wire.unpack(nested(depth - 1))]])


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "cannot be read"),
        (b"\xc1", "not msgpack"),
        (array("O", [1], bytes(8)), "other than an array"),
        (array("<f4", [10**9], bytes(4)), "reshape"),
        (wire.pack(["Suite", {}]), "unknown type"),
        (wire.pack(["Capabilities", {"name": "a", "newer": 1}]), "newer.*same release"),
        (nested(40), "deeper than 32"),
        (b"\x91" * 100_000, "nests too deeply"),
        (b"\xdd\xff\xff\xff\xff", "exceeds"),
        (wire.pack([[None] * 1000] * 101), "more than 100,000 values"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_messages_are_refused(data, reason):
    with pytest.raises(wp.InputError, match=reason):
        protocol.loads(data, "It")
