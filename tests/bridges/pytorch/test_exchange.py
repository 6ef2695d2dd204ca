"""Arrays between torch, JAX and NumPy: values, types, devices and whose memory they are."""

import collections
import doctest
import importlib
import os
import subprocess
import sys
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import wamprobe_jax as wp

torch = pytest.importorskip("torch")

from wamprobe_jax.bridges.pytorch import exchange, to_jax, to_numpy, to_torch  # noqa: E402

GRID = np.arange(96, dtype=np.float32).reshape(8, 12)
VIEWS = {
    "transposed": lambda x: x.T,
    "strided": lambda x: x[::2, 1::3],
    "unaligned": lambda x: x.reshape(-1)[1:],
    "scalar": lambda x: x[3, 4],
    "empty": lambda x: x[:0],
}
either_way = pytest.mark.parametrize("borrow", [False, True])
needs_cuda = pytest.mark.skipif(
    not torch.cuda.is_available() or jax.default_backend() != "gpu", reason="needs CUDA in both"
)


def on_cpu(array):
    return jax.device_put(jnp.array(array), jax.devices("cpu")[0])


@pytest.mark.parametrize("name", ["exchange", "wrapper"])
def test_the_docstrings_examples(name):
    found = doctest.testmod(importlib.import_module(f"wamprobe_jax.bridges.pytorch.{name}"))
    assert found.attempted
    assert not found.failed


def test_a_nested_batch_keeps_its_form_both_ways():
    pair = collections.namedtuple("Pair", "left right")
    words = np.array(["push", "lift"])
    seen = wp.Observation(on_cpu(GRID), frames={"front": GRID.astype(np.uint8)}, instructions=words)
    batch = {"seen": seen, "more": [pair(GRID > 5, None), (3, "text")]}
    there = to_torch(batch)
    back = to_jax(there)
    for crossed, kind in ((there, torch.Tensor), (back, jax.Array)):
        arrays = crossed["seen"].states, crossed["seen"].frames["front"], crossed["more"][0].left
        for array, expected in zip(arrays, (GRID, GRID, GRID > 5), strict=True):
            assert isinstance(array, kind)
            np.testing.assert_array_equal(array, expected)
        assert crossed["seen"].instructions is words
        assert crossed["more"][0].right is None
        assert crossed["more"][1] == (3, "text")


def test_a_batch_that_holds_itself_is_refused():
    batch = []
    batch.append(batch)
    with pytest.raises(wp.InputError, match="nested 32 deep"):
        to_torch(batch)


@either_way
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_views_keep_their_values(view, borrow):
    for convert in (to_jax, to_numpy):
        found = convert(view(torch.tensor(GRID)), borrow=borrow)
        np.testing.assert_array_equal(found, view(GRID), strict=True)
    np.testing.assert_array_equal(to_torch(view(GRID), borrow=borrow), view(GRID), strict=True)


@either_way
def test_broadcast_reversed_and_big_endian_arrays_keep_their_values(borrow):
    rows = np.broadcast_to(GRID[0], (5, 12))
    np.testing.assert_array_equal(to_jax(torch.tensor(GRID[0]).expand(5, 12), borrow=borrow), rows)
    with warnings.catch_warnings(action="error"):
        for array in (rows, GRID[::-1], GRID.astype(">f4")):
            np.testing.assert_array_equal(to_torch(array, borrow=borrow), array)


def test_a_copy_of_a_broadcast_array_has_rows_of_its_own():
    tensor = to_torch(np.broadcast_to(np.zeros(2), (2, 2)))
    tensor[0] = 1
    assert tensor.tolist() == [[1, 1], [0, 0]]


@either_way
def test_gradients_and_lazy_signs_are_resolved(borrow):
    weight = torch.ones(3, requires_grad=True)
    assert to_jax(2 * weight, borrow=borrow).tolist() == [2, 2, 2]
    conjugate = torch.tensor([1 + 2j]).conj()
    assert to_jax(conjugate, borrow=borrow).tolist() == [1 - 2j]
    assert to_jax(conjugate.imag, borrow=borrow).tolist() == [-2]


@either_way
@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "bool", "uint8", "int32", "uint32"])
def test_types_are_kept(dtype, borrow):
    array = GRID.astype(jnp.dtype(dtype))
    for source in (array, jax.device_put(array, jax.devices("cpu")[0])):
        tensor = to_torch(source, borrow=borrow)
        assert tensor.dtype == getattr(torch, dtype)
        np.testing.assert_array_equal(to_jax(tensor, borrow=borrow), array, strict=True)
    assert to_numpy(tensor).tolist() == array.tolist()


def test_a_precision_applies_to_floats_alone():
    found = to_torch([GRID, GRID.astype(np.uint8)], dtype=torch.bfloat16)
    assert [tensor.dtype for tensor in found] == [torch.bfloat16, torch.uint8]


@given(st.integers(-(2**63), 2**63 - 1) | st.sampled_from([2**31 - 1, 2**31, -(2**31), ~(2**31)]))
def test_an_int64_is_exact_or_an_error(value):
    tensor = to_torch(np.array([0, value]))
    assert tensor.tolist() == to_numpy(tensor).tolist() == [0, value]
    with jax.enable_x64():
        assert to_jax(tensor).tolist() == [0, value]
    if -(2**31) <= value < 2**31:
        assert to_jax(tensor).tolist() == [0, value]
    else:
        with pytest.raises(wp.InputError, match="do not fit in 32 bits"):
            to_jax(tensor)


def test_a_uint64_is_exact_or_an_error():
    assert to_jax(to_torch(np.uint64([2**32 - 1]))).tolist() == [2**32 - 1]
    for value in (2**32, 2**64 - 1):
        with pytest.raises(wp.InputError, match="do not fit in 32 bits"):
            to_jax(to_torch(np.uint64([value])))


def test_by_default_a_write_on_one_side_does_not_reach_the_other():
    for array in (on_cpu(GRID), GRID.copy()):
        to_torch(array).zero_()
        np.testing.assert_array_equal(array, GRID)
    buffer = torch.tensor(GRID)
    copies = to_jax(buffer), to_numpy(buffer)
    buffer.zero_()
    np.testing.assert_array_equal(copies, [GRID, GRID])


def test_borrowing_shares_memory():
    array, tensor = on_cpu(GRID), torch.tensor(GRID)
    assert to_torch(array, borrow=True).data_ptr() == array.unsafe_buffer_pointer()
    assert to_torch(np.asarray(array), borrow=True).data_ptr() == array.unsafe_buffer_pointer()
    assert to_jax(tensor, borrow=True).unsafe_buffer_pointer() == tensor.data_ptr()
    assert to_numpy(tensor, borrow=True).ctypes.data == tensor.data_ptr()


def test_borrowed_memory_outlives_its_first_owner():
    borrowed = to_torch(np.asarray(on_cpu(GRID)), borrow=True), to_jax(to_torch(GRID), borrow=True)
    churn = [(on_cpu(0 * GRID), torch.zeros(GRID.shape)) for _ in range(50)]
    np.testing.assert_array_equal([*borrowed, churn[0][0]], [GRID, GRID, 0 * GRID])


@jax.jit
def slowly_count(start):
    return jax.lax.fori_loop(0, 200, lambda _, x: jnp.maximum(x + 1, x[::-1]), start)


@either_way
def test_torch_waits_for_an_array_that_jax_is_still_computing(borrow):
    tensor = to_torch(slowly_count(jnp.zeros(2**16)), borrow=borrow)
    assert (tensor == 200).all()


def test_what_cannot_cross_is_named():
    with pytest.raises(wp.InputError, match="Only dense"):
        to_jax(torch.eye(2).to_sparse())
    with pytest.raises(wp.InputError, match="inside jit"):
        jax.jit(to_torch)(GRID)


class TestSharingTheGpu:
    @pytest.fixture(autouse=True)
    def _no_settings(self, monkeypatch):
        kept = {key: value for key, value in os.environ.items() if "_CLIENT_" not in key}
        monkeypatch.setattr(os, "environ", kept)

    def test_before_jax_starts_its_plugin_is_told_not_to_preallocate(self, monkeypatch):
        from jaxlib.xla_client import generate_pjrt_gpu_plugin_options as plugin_options

        monkeypatch.setattr("wamprobe_jax.private_jax.has_started", lambda: False)
        assert "preallocate" not in plugin_options()
        exchange.share_gpu()
        assert plugin_options()["preallocate"] is False

    def test_afterwards_it_warns_unless_the_user_chose(self, monkeypatch):
        jax.devices()
        monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
        with pytest.warns(RuntimeWarning, match="XLA_PYTHON_CLIENT_PREALLOCATE=false"):
            exchange.share_gpu()
        os.environ["XLA_PYTHON_CLIENT_MEM_FRACTION"] = "0.3"
        with warnings.catch_warnings(action="error"):
            exchange.share_gpu()
        assert exchange.PREALLOCATE not in os.environ


WITHOUT_JAX = """
import sys
sys.modules.update(dict.fromkeys(["jax", "jaxlib", "chex", "pydantic", "scipy", "yaml"]))
import numpy as np
from wamprobe_jax.bridges.pytorch import from_torch
from wamprobe_jax.core.layout import ActionSpec, Field, Layout
from wamprobe_jax.core.model import Observation, Request
from wamprobe_jax.core.task import Task

task = Task("line", Layout((Field("x"),), ActionSpec("push", ("x",), (-1,), (1,))))
ones = np.ones((1, 1, 3, 1), np.float32)
seen, seeds = Observation(ones[:, 0, :1]), np.zeros((1, 1), np.uint32)
request = Request(task, np.array(["a"]), np.arange(1), seen, ones, 3, seeds)
future = from_torch(lambda state, action: state + action).predict_future(request).future
assert type(future) is np.ndarray and future.ravel().tolist() == [2, 3, 4]
"""


@pytest.mark.integration
def test_a_module_runs_where_jax_is_not_installed():
    subprocess.run([sys.executable, "-c", WITHOUT_JAX], check=True)


@needs_cuda
class TestCuda:
    def test_nothing_goes_through_the_host(self):
        array = jnp.asarray(GRID)
        with jax.transfer_guard_device_to_host("disallow"):
            copied, borrowed = to_torch(array), to_torch(array, borrow=True)
            back, lent = to_jax(copied), to_jax(copied, borrow=True)
        assert copied.is_cuda
        assert back.devices() == array.devices()
        assert borrowed.data_ptr() == array.unsafe_buffer_pointer() != copied.data_ptr()
        assert lent.unsafe_buffer_pointer() == copied.data_ptr() != back.unsafe_buffer_pointer()
        np.testing.assert_array_equal(back, GRID)

    @either_way
    def test_each_side_waits_for_the_others_stream(self, borrow):
        with torch.cuda.stream(torch.cuda.Stream()):
            tensor = to_torch(slowly_count(jnp.zeros(2**24)), borrow=borrow)
            torch.cuda._sleep(10**8)
            after = tensor + 1
            assert (to_jax(after, borrow=borrow) == 201).all()

    def test_a_copy_is_finished_before_its_source_can_be_reused(self):
        torch.cuda._sleep(10**8)
        tensor = to_torch(jnp.ones(2**20))
        jax.block_until_ready([jnp.zeros(2**20) for _ in range(8)])
        array = to_jax(tensor)
        tensor.zero_()
        assert (array == 1).all()

    def test_torch_can_take_half_of_the_gpu_beside_jax(self):
        script = (
            "import torch, wamprobe_jax as wp, jax.numpy as jnp\n"
            "wp.from_torch(torch.nn.Bilinear(2, 2, 2).cuda())\n"
            "free = torch.cuda.mem_get_info()[0]\n"
            "jnp.ones(8).block_until_ready()\n"
            "torch.empty(free // 2, dtype=torch.uint8, device='cuda')"
        )
        kept = {key: value for key, value in os.environ.items() if "_CLIENT_" not in key}
        subprocess.run([sys.executable, "-c", script], env=kept, check=True)
