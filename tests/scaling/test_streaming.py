import dataclasses

import numpy as np

import wamprobe_jax as wp
from wamprobe_jax.evaluation.streaming import Chunk, joined


class NumberedFrames:
    def __init__(self, first):
        self.first = first

    def history(self, rows, camera, size):
        return self.first + rows

    def future(self, rows, camera, size, steps):
        return -(self.first + rows)


def chunk(number, first, size):
    ids = np.arange(first, first + size).astype(str)
    suite = wp.Suite(
        wp.suite("pointmass", contexts=1).task,
        wp.Contexts(ids, ids, ids, ids, ids),
        valid=np.ones((size, 2, 3), bool),
    )
    frames = {"frames": NumberedFrames(first), "frame_rows": np.arange(size)}
    return Chunk(number, first, dataclasses.replace(suite, **frames))


def test_chunks_joined_for_an_accelerator_keep_the_frames_of_each_context():
    [whole] = joined([chunk(0, 0, 3), chunk(1, 3, 3), chunk(2, 6, 2)], lambda task: 100)
    rows = np.array([7, 0, 4, 4, 2])
    batch = whole.suite.take(rows)
    np.testing.assert_array_equal(batch.contexts.ids, rows.astype(str))
    np.testing.assert_array_equal(batch.history_frames("top", (8, 8)), rows)
    np.testing.assert_array_equal(batch.future_frames("top", (8, 8), [1]), -rows)
