"""Compiles a JAX function for an H100 with no GPU, and counts what the card would be asked to do.

It needs the environment that `.ci/h100-env` builds. This is XLA's own GPU compiler, without its
autotuning. Nothing runs, so these are counts and never times.
"""

import functools
import importlib.util
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
from jax.experimental import topologies

MEMORY = 84_942_979_072
JAX_MEMORY = MEMORY * 3 // 4
"""What JAX allows itself by default, and so what `WAMPROBE_DEVICE_MEMORY` should say."""

# The SXM card with 80 GB, in the fields of XLA's `GpuDeviceInfoProto`.
_DEVICE = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "device_memory_size": MEMORY,
    "memory_bandwidth": 3_352_320_000_000,
    "l2_cache_size": 50 * 2**20,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "cuda_compute_capability": "{ major: 9 }",
}
# These only name or regroup memory that is already there.
_NO_LAUNCH = ("bitcast", "constant", "get-tuple-element", "opt-barrier", "parameter", "tuple")
_IN_PLACE = ("dynamic-update-slice", "scatter")


class Cost(NamedTuple):
    launches: int = 0
    """Kernels and copies, once for each trip of their loops. A library's sort counts as one."""
    written_bytes: int = 0
    """The size of their results, apart from updates in place."""
    open_loops: int = 0
    """Loops whose length the device decides. Each counts as one trip, and makes the host wait."""
    temporary_bytes: int = 0
    memory_bytes: int = 0
    """The temporary memory, with the arguments and results."""


def total(parts: Sequence[tuple[int, Cost]]) -> Cost:
    """The cost of running each part so many times, one after another."""
    return Cost(
        launches=sum(times * cost.launches for times, cost in parts),
        written_bytes=sum(times * cost.written_bytes for times, cost in parts),
        open_loops=sum(cost.open_loops for _, cost in parts),
        temporary_bytes=max((cost.temporary_bytes for _, cost in parts), default=0),
        memory_bytes=max((cost.memory_bytes for _, cost in parts), default=0),
    )


class _Instruction(NamedTuple):
    result: str
    opcode: str
    attributes: str

    def calls(self, role: str) -> str:
        """The name of the computation that it uses as its `body`, its `condition` and so on."""
        return re.findall(rf"\b{role}=%([^\s,]+)", self.attributes)[0]


def _parse(hlo: str) -> dict[str, list[_Instruction]]:
    """Each computation's instructions. The program's own is called ENTRY."""
    computations: dict[str, list[_Instruction]] = {}
    for line in hlo.splitlines():
        if line.startswith(("%", "ENTRY")):
            current = computations[line.split()[0].removeprefix("%")] = []
        elif match := re.match(r" +(?:ROOT )?%\S+ = (.+?) ([a-z][a-z0-9-]*)\((.*)", line):
            current.append(_Instruction(*match.groups()))
    return computations


def _size(shapes: str) -> int:
    """Bytes of the arrays in a text such as `(f32[2,3]{1,0}, pred[])`."""
    size = 0
    for dtype, lengths in re.findall(r"(\w+)\[([\d,]*)\]", shapes):
        bits = int(digits[0]) if (digits := re.search(r"\d+", dtype)) else 8
        size += math.prod(map(int, re.findall(r"\d+", lengths))) * bits // 8
    return size


def _count(computations: Mapping[str, list[_Instruction]], name: str) -> Cost:
    parts: list[tuple[int, Cost]] = []
    for instruction in computations[name]:
        if instruction.opcode == "while":
            body = _count(computations, instruction.calls("body"))
            if trips := re.search(r'"known_trip_count":\{"n":"(\d+)"', instruction.attributes):
                parts.append((int(trips[1]), body))
            else:
                parts += [(1, body), (1, Cost(open_loops=1))]
        elif instruction.opcode == "call":
            parts.append((1, _count(computations, instruction.calls("to_apply"))))
        elif instruction.opcode == "conditional":
            branches = re.findall(
                r"%([^\s,}]+)", instruction.attributes.partition("_computation")[2]
            )
            parts.append((1, max(_count(computations, branch) for branch in branches)))
        elif instruction.opcode not in _NO_LAUNCH:
            fused = (
                computations[instruction.calls("calls")]
                if instruction.opcode == "fusion"
                else [instruction]
            )
            is_in_place = any(inner.opcode in _IN_PLACE for inner in fused)
            parts.append((1, Cost(1, 0 if is_in_place else _size(instruction.result))))
    return total(parts)


def has_compiler() -> bool:
    return importlib.util.find_spec("jax_cuda13_plugin") is not None


@functools.cache
def _card() -> jax.sharding.Sharding:
    fields = " ".join(f"{name}: {value}" for name, value in _DEVICE.items())
    target = (
        f'platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3" '
        f"gpu_device_info {{ {fields} }} dnn_version_info {{ major: 9 minor: 10 }}"
    )
    topology = topologies.get_topology_desc("h100", "cuda", target_config=target, topology="1x1x1")
    return jax.sharding.SingleDeviceSharding(topology.devices[0])


def cost_of(function: Callable[..., Any], *types: Any) -> Cost:
    """What one call costs on the card, for arguments whose `jax.typeof` are these.

    JAX must be kept to the CPU, as by `JAX_PLATFORMS=cpu`.
    """
    shapes = [
        jax.ShapeDtypeStruct(aval.shape, aval.dtype, weak_type=aval.weak_type, sharding=_card())
        for aval in types
    ]
    compiled = jax.jit(function, out_shardings=_card()).lower(*shapes).compile()
    memory = compiled.memory_analysis()
    held = memory.argument_size_in_bytes + memory.output_size_in_bytes
    return _count(_parse(compiled.as_text()), "ENTRY")._replace(
        temporary_bytes=memory.temp_size_in_bytes, memory_bytes=memory.temp_size_in_bytes + held
    )
