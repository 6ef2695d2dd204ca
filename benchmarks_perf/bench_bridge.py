"""What the PyTorch bridge costs: borrowing against size, and a wrapped module against its own loop.

python benchmarks_perf/bench_bridge.py

It uses a GPU if torch and JAX both have one, and needs about 2.5 GB of memory.
"""

import argparse
import sys

import jax
import numpy as np
import torch
from timing import hardware_line, print_table, time_rounds
from torch import nn

import wamprobe_jax as wp
from wamprobe_jax.bridges.pytorch import share_gpu, to_jax, to_torch

MEGABYTE, BORROWS = 2**20, 200
MOST_GROWTH, MOST_OVERHEAD = 1.5, 0.10


def borrowing_rows(device, large):
    """Rows of the table, and whether each met its target."""
    tensors = {size: torch.ones(size * MEGABYTE // 4, device=device) for size in (1, large)}
    arrays = {size: to_jax(tensor, borrow=True) for size, tensor in tensors.items()}
    for size, array in arrays.items():
        address = tensors[size].data_ptr()
        assert array.unsafe_buffer_pointer() == address == to_torch(array, borrow=True).data_ptr()
    for name, cross, sources in (
        ("torch to JAX", to_jax, tensors),
        ("JAX to torch", to_torch, arrays),
    ):

        def borrow(source, cross=cross):
            for _ in range(BORROWS):
                cross(source, borrow=True)

        def copy(source=sources[large], cross=cross):
            jax.block_until_ready(cross(source))

        calls = {size: lambda array=source: borrow(array) for size, source in sources.items()}
        small, big = (t.seconds / BORROWS for t in time_rounds(calls, rounds=21, settle=0).values())
        copied = time_rounds({"copy": copy}, rounds=3, settle=0)["copy"].seconds
        times = f"{1e6 * small:.1f} µs", f"{1e6 * big:.1f} µs", f"{big / small:.2f}x"
        yield (name, *times, f"{1e3 * copied:.0f} ms"), big / small <= MOST_GROWTH


class Mlp(nn.Module):
    def __init__(self, size, width):
        super().__init__()
        hidden = nn.Linear(size + 2, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU()
        self.net = nn.Sequential(*hidden, nn.Linear(width, size))

    def forward(self, state, action):
        return state + 0.1 * self.net(torch.cat([state, action], 1))


class Recurrent(nn.Module):
    def __init__(self, size, width):
        super().__init__()
        self.first, self.last = nn.Linear(size, width), nn.Linear(width, size)
        self.cell = nn.GRU(2, width, batch_first=True)

    def forward(self, state, actions):
        return self.last(self.cell(actions, self.first(state)[None])[0])


class Video(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.down, self.act = nn.Conv2d(3, width, 4, 2, 1), nn.Linear(2, width)
        middle = nn.SiLU(), nn.Conv2d(width, width, 3, 1, 1), nn.SiLU()
        self.up = nn.Sequential(*middle, nn.ConvTranspose2d(width, 3, 4, 2, 1), nn.Sigmoid())

    def forward(self, frame, action):
        return self.up(self.down(frame) + self.act(action)[:, :, None, None])


def overhead_row(name, module, suite, device, rounds, *, has_target=True, **form):
    """The module's own loop starts from tensors that are ready, and ends in torch."""
    module, (count, branches, horizon) = module.to(device).eval(), suite.valid.shape
    is_video = form.get("future") == "pixels"
    if is_video:
        frames = np.asarray(suite.history_frames("front", (64, 64)))[:, -1:]
        seen, start = wp.Observation(frames={"front": frames}), torch.tensor(frames[:, 0]) / 255
        start = start.movedim(-1, 1).contiguous()
    else:
        seen, start = wp.Observation(suite.history[:, -1:]), torch.tensor(suite.history[:, -1])
    start = start.repeat_interleave(branches, 0).to(device)
    actions = torch.tensor(suite.actions).flatten(0, 1).to(device)
    ids, seeds = suite.contexts.ids, np.zeros((count, 1), np.uint32)
    request = wp.Request(suite.task, ids, np.arange(branches), seen, suite.actions, horizon, seeds)

    @torch.no_grad()
    def unbridged():
        if form.get("sequence"):
            future = module(start, actions)
        else:
            state = start
            future = torch.stack([state := module(state, step) for step in actions.unbind(1)], 1)
        if future.is_cuda:
            torch.cuda.synchronize()
        return future

    model = wp.from_torch(module, **form)
    calls = {"unbridged": unbridged, "bridged": lambda: model.predict_future(request).future}
    alone, bridged = time_rounds(calls, rounds=rounds, settle=0.05).values()
    model.close()
    expected = (alone.result.movedim(2, -1) if is_video else alone.result).cpu().numpy()
    np.testing.assert_allclose(np.reshape(bridged.result, expected.shape), expected, atol=1e-5)
    added = bridged.seconds / alone.seconds - 1
    is_met = added < MOST_OVERHEAD
    target = f"under {MOST_OVERHEAD:.0%}, {'met' if is_met else 'MISSED'}" if has_target else ""
    times = (f"{1e3 * timing.seconds:.1f} ms" for timing in (alone, bridged))
    return (name, count, *times, f"{added:+.1%}", target), is_met or not has_target


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1024, help="the large tensor's size")
    parser.add_argument("--rounds", type=int, default=21)
    options = parser.parse_args()
    share_gpu()
    device = "cuda" if jax.default_backend() == "gpu" and torch.cuda.is_available() else "cpu"
    print(hardware_line(("jax", "torch")), end="\n\n")
    borrows = list(borrowing_rows(device, options.megabytes))
    large = f"{options.megabytes:,} MB"
    header = "Direction", "Borrow 1 MB", f"Borrow {large}", "Growth", f"Copy {large}"
    print_table(header, (row for row, _ in borrows))

    torch.manual_seed(0)
    suite = wp.suite("blockpush", contexts=128)
    size, shared = suite.task.layout.size, (device, options.rounds)
    few = suite.take(slice(2))
    rows = [
        overhead_row("MLP of width 512, by step", Mlp(size, 512), suite, *shared),
        overhead_row("GRU of width 256", Recurrent(size, 256), suite, *shared, sequence=True),
        overhead_row("ConvNet of width 64, 64 by 64", Video(64), few, *shared, future="pixels"),
        # The bridge's cost is fixed, so it shows beside a module that does almost nothing.
        overhead_row("MLP of width 64, by step", Mlp(size, 64), suite, *shared, has_target=False),
    ]
    header = "Module, 8 branches of 12 steps", "Contexts", "Own loop", "Bridged", "Added", "Target"
    print_table(header, (row for row, _ in rows))
    return 0 if all(is_met for _, is_met in borrows + rows) else 1


if __name__ == "__main__":
    sys.exit(main())
