"""What one call of a model costs."""

import statistics
import sys
import time
from collections.abc import Callable

import jax

from wamprobe_jax.core.blame import model_code
from wamprobe_jax.core.model import Request
from wamprobe_jax.evaluation.predict.model_calls import Caller
from wamprobe_jax.runtime.precision import matmul_precision
from wamprobe_jax.storage.summary_types import Efficiency

_STEADY_CALLS = 5


def peak_memory() -> tuple[int | None, str]:
    """The most bytes in use so far, and whether that is of the "device" or the "process"."""
    torch = sys.modules.get("torch")
    on_torch = torch.cuda.max_memory_allocated() if torch and torch.cuda.is_initialized() else 0
    on_jax = (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use", 0)
    if on_jax or on_torch:
        return on_jax + on_torch, "device"
    if sys.platform == "win32":
        return None, "process"
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit, "process"


def measure(caller: Caller) -> Efficiency:
    """Time the model on the caller's batch. Run this before any other call of the model."""
    model, request = caller.model, caller.request
    declared = caller.setup.capabilities
    calls: list[Callable[[Request], object]] = (
        [] if declared.future == "none" else [model.predict_future]
    )
    if not declared.takes_actions or not (calls or declared.scores_actions):
        calls.insert(0, model.predict_action)
    seconds = []
    with matmul_precision(caller.setup.matmul_precision), model_code():
        for _ in range(1 + _STEADY_CALLS):
            start = time.perf_counter()
            jax.block_until_ready([vars(call(request)) for call in calls or [model.score_actions]])
            seconds.append(time.perf_counter() - start)
    steady, (peak, measured_on) = statistics.median(seconds[1:]), peak_memory()
    contexts, branches = len(request.context_ids), len(request.branch_ids)
    return {
        "first_call_seconds": seconds[0],
        "steady_seconds": steady,
        "branches_per_second": contexts * branches / steady,
        "contexts_per_call": contexts,
        "samples": request.seeds.shape[1],
        "sampling_steps": request.options.get("steps"),
        "peak_memory_bytes": peak,
        "peak_memory_of": measured_on,
        "device": jax.local_devices()[0].device_kind,
    }
