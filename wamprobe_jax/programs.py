"""Compiled programs that carry their own compiler options, and whose traces outlast the process."""

import contextlib
import copy
import dataclasses
import functools
import hashlib
import inspect
import os
import sys
import threading
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import Any, Generic, ParamSpec, TypeVar

import jax
import jaxlib
import numpy as np
from jax.extend.core import Literal, get_opaque_trace_state

from wamprobe_jax.placement import devices
from wamprobe_jax.source import package_digest

Arguments = ParamSpec("Arguments")
Output = TypeVar("Output")
Kind = TypeVar("Kind", bound=type)

# Later releases have only the newer code generator, and refuse this option.
_OLDER_EMITTERS = (
    {"xla_cpu_use_fusion_emitters": False} if jaxlib.__version__.startswith("0.10.") else {}
)
_UNOPTIMISED = {"xla_backend_optimization_level": 0, **_OLDER_EMITTERS}
# On a CPU, higher levels take twice as long to compile `score`, and it runs no faster.
_QUICK_TO_COMPILE = {"xla_backend_optimization_level": 1, **_OLDER_EMITTERS}
_THREADED = {"xla_cpu_prefer_vector_width": 512}
_QUICK_TO_RUN = {**_THREADED, **_OLDER_EMITTERS}
_TRUSTED = {"wamprobe_jax", "jax", *sys.stdlib_module_names}
_CHECKSUM_BYTES = hashlib.sha256().digest_size

with jax.core.eval_context():
    _NO_TRACE = get_opaque_trace_state()


def storable(kind: Kind) -> Kind:
    """Let a named tuple be the result of a program whose trace is stored."""
    name = f"{kind.__module__}.{kind.__qualname__}"
    jax.export.register_namedtuple_serialization(kind, serialized_name=name)
    return kind


class Program(Generic[Arguments, Output]):
    """`jax.jit` for one stage of a run. Its keyword-only arguments are static.

    On a CPU it is compiled quickly, since a small run is mostly compilation, unless it is
    `optimised`. Inside a caller's trace, it is a plain jitted function.

    Where `WAMPROBE_TRACES` names a folder, traces are kept there for later processes. So whatever
    decides a trace must be in the arguments, and not be read from the environment.
    """

    def __init__(self, function: Callable[Arguments, Output], *, optimised: bool = False) -> None:
        parameters = inspect.signature(function).parameters.values()
        static = [p.name for p in parameters if p.kind is p.KEYWORD_ONLY]
        self.function = function
        self._cpu_options = _QUICK_TO_RUN if optimised else _QUICK_TO_COMPILE
        self._inner: Any = jax.jit(function, static_argnames=static)
        self._jitted: dict[Hashable, Callable[..., Output]] = {}
        self._compiling: dict[Hashable, threading.Lock] = {}
        functools.update_wrapper(self, function)

    def __call__(self, *arrays: Arguments.args, **static: Arguments.kwargs) -> Output:
        if get_opaque_trace_state() != _NO_TRACE:
            return self._inner(*arrays, **static)
        leaves, structure = jax.tree.flatten(arrays)
        types, platform = tuple(map(jax.typeof, leaves)), _platform(leaves)
        mesh = jax.sharding.get_abstract_mesh()
        key = (structure, types, platform, mesh, *sorted(static.items()))
        if (jitted := self._jitted.get(key)) is None:
            # Threads that need one program wait for a single compilation.
            with self._compiling.setdefault(key, threading.Lock()):
                if (jitted := self._jitted.get(key)) is None:
                    jitted = self._jit(structure, leaves, static, platform)
                    output = jitted(*leaves)
                    self._jitted[key] = jitted
                    return output
        return jitted(*leaves)

    @functools.cached_property
    def hasty(self) -> "Program[Arguments, Output]":
        """Its twin for brief work, which a CPU compiles and runs without optimising at all."""
        return self._twin(_UNOPTIMISED)

    @functools.cached_property
    def threaded(self) -> "Program[Arguments, Output]":
        """Its twin from XLA's newer code generator, which shares a fused reduction among cores."""
        return self._twin(_THREADED)

    def _twin(self, cpu_options: dict[str, Any]) -> "Program[Arguments, Output]":
        twin = copy.copy(self)
        twin._cpu_options, twin._jitted, twin._compiling = cpu_options, {}, {}
        return twin

    def where_arrays_are(self, *arrays: Arguments.args, **static: Arguments.kwargs) -> Output:
        """Run the function in NumPy if no array is JAX's, and else as a program."""
        is_jax = any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(arrays))
        return (self if is_jax else self.function)(*arrays, **static)

    def _jit(
        self, structure: Any, leaves: list[Any], static: dict[str, Any], platform: str
    ) -> Callable[..., Output]:
        """Jit the function for these arguments, from its stored trace if there is one."""

        def flat(*leaves: Any) -> Output:
            return self.function(*jax.tree.unflatten(structure, leaves), **static)

        flat.__name__ = self.function.__name__
        options: Any = self._cpu_options if platform == "cpu" else None
        path = _trace_path([self.function, structure, sorted(static.items()), platform], leaves)
        if path is None:
            return jax.jit(flat, compiler_options=options)
        if (trace := _read(path)) is None:
            shapes = [
                jax.ShapeDtypeStruct(kind.shape, kind.dtype, weak_type=kind.weak_type)
                for kind in map(jax.typeof, leaves)
            ]
            trace = bytes(
                jax.export.export(jax.jit(flat), platforms=[platform])(*shapes).serialize()
            )
            _write(path, trace)
        # The first process also runs what it stored, so that JAX's compile cache serves the next.
        exported = jax.export.deserialize(bytearray(trace))

        def stored(*leaves: Any) -> Output:
            return exported.call(*leaves)

        stored.__name__ = flat.__name__
        return jax.jit(stored, compiler_options=options)


def _platform(leaves: list[Any]) -> str:
    """Where a call will run, in the words of `jax.export`."""
    placed = (leaf.devices() for leaf in leaves if isinstance(leaf, jax.Array) and leaf.committed)
    device = next(iter(next(placed, devices())))
    return jax.export.default_export_platform() if device.platform == "gpu" else device.platform


def _inner_programs(equation: Any) -> list[Any]:
    """The programs within an equation, such as a scan's body or a condition's branches."""
    return [inner for inner in jax.tree.leaves(dict(equation.params)) if hasattr(inner, "eqns")]


def _constants(jaxpr: Any) -> Iterator[Any]:
    """Every array that a program closes over. Newer JAX leaves large ones out of its text."""
    yield from getattr(jaxpr, "consts", ())
    for equation in jaxpr.eqns:
        yield from (value.val for value in equation.invars if isinstance(value, Literal))
        for inner in _inner_programs(equation):
            yield from _constants(inner)


def draws_random_numbers(jaxpr: Any) -> bool:
    """Whether a program draws from `jax.random`. Splitting a key is no draw."""
    return any(
        equation.primitive.name == "random_bits"
        or any(map(draws_random_numbers, _inner_programs(equation)))
        for equation in jaxpr.eqns
    )


def program_digest(traced: Any, *arrays: Any) -> str | None:
    """A hash of a traced program, its constants and these arrays. None if it calls Python."""
    program = traced.lower().as_text()
    if "callback" in program:
        return None
    summary = hashlib.sha256(program.encode())
    for leaf in [*arrays, *_constants(traced.jaxpr)]:
        is_key = jax.dtypes.issubdtype(getattr(leaf, "dtype", float), jax.dtypes.prng_key)
        summary.update(np.asarray(jax.random.key_data(leaf) if is_key else leaf).tobytes())
    return summary.hexdigest()


class _ForeignCodeError(Exception):
    """A static argument whose code we cannot hash, so that its trace could go stale."""


def _described(value: Any) -> Any:
    """A static argument as plain data."""
    if value is None or isinstance(value, str | int | float):
        return value
    if type(value) in (tuple, list):
        return [_described(item) for item in value]
    if isinstance(value, jax.tree_util.PyTreeDef):
        # A Suite's task is in here.
        kind, data = value.node_data() or (None, None)
        return [repr(kind), _described(data), _described(value.children())]
    code = value if inspect.isfunction(value) else type(value)
    if not code.__module__.startswith("wamprobe_jax.") or "<" in code.__qualname__:
        raise _ForeignCodeError
    name = f"{code.__module__}:{code.__qualname__}"
    if code is value:
        return name
    if isinstance(value, tuple):
        return [name, _described(tuple(value))]
    if dataclasses.is_dataclass(value):
        fields = [_described(getattr(value, field.name)) for field in dataclasses.fields(value)]
        return [name, fields, _constants_behind(type(value))]
    raise _ForeignCodeError


def _constants_behind(kind: type) -> list[Any]:
    """The numbers in a class's modules, which a user may have patched, as they may its methods."""
    constants = []
    for base in (base for base in kind.__mro__ if base.__module__.startswith("wamprobe_jax.")):
        members = {**vars(sys.modules[base.__module__]), **vars(base)}
        constants += [item for item in members.items() if isinstance(item[1], int | float)]
        homes = (member.__module__ for member in members.values() if inspect.isfunction(member))
        if {str(home).partition(".")[0] for home in homes} - _TRUSTED:
            raise _ForeignCodeError
    return constants


@functools.cache
def _source_digest() -> str:
    """A hash of this package's source, so that any edit retires every stored trace."""
    return f"{jax.__version__} {jaxlib.__version__} {package_digest()}"


def _trace_path(static: list[Any], leaves: list[Any]) -> Path | None:
    """Where this trace is kept, or None if it is not."""
    folder = os.environ.get("WAMPROBE_TRACES")
    if not folder:
        return None
    try:
        described = _described(static)
    except _ForeignCodeError:
        return None
    settings = {k: v for k, v in jax.config.values.items() if "cache" not in k}
    types = [repr(jax.typeof(leaf)) for leaf in leaves]
    text = repr([_source_digest(), described, types, settings, jax.sharding.get_abstract_mesh()])
    return Path(folder, hashlib.sha256(text.encode()).hexdigest())


def _read(path: Path) -> bytes | None:
    """A stored trace. One that is missing or damaged is made again."""
    try:
        content = path.read_bytes()
    except OSError:
        return None
    checksum, trace = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
    return trace if hashlib.sha256(trace).digest() == checksum else None


def _write(path: Path, trace: bytes) -> None:
    # A run needs no store. Two writers hold the same bytes, and the checksum covers a cut file.
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(hashlib.sha256(trace).digest() + trace)
