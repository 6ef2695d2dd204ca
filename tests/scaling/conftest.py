import json

import numpy as np
import pytest

# Times differ between runs, and the order of float32 sums between shapes.
UNSTEADY = ("efficiency", "notes", "cost", "costs")
TOLERANCE = {"rtol": 2e-4, "atol": 2e-5}


def assert_close(ours, theirs, path=""):
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys(), path
        for key in theirs.keys() - set(UNSTEADY):
            assert_close(ours[key], theirs[key], f"{path}/{key}")
    elif isinstance(theirs, list):
        assert len(ours) == len(theirs), path
        for number, pair in enumerate(zip(ours, theirs, strict=True)):
            assert_close(*pair, f"{path}/{number}")
    elif isinstance(theirs, float):
        np.testing.assert_allclose(ours, theirs, **TOLERANCE, err_msg=path)
    else:
        assert ours == theirs, path


@pytest.fixture
def same_results():
    """Checks two Results: summaries, comparisons, and every row of their tables, in order."""

    def check(ours, theirs):
        for part in ("summary", "comparisons"):
            assert_close(*(json.loads(json.dumps(getattr(r, part))) for r in (ours, theirs)), part)
        for part in ("per_context", "per_branch"):
            left, right = getattr(ours, part), getattr(theirs, part)
            assert (left is None) == (right is None)
            for name in [] if right is None else right.column_names:
                if right[name].type in ("float", "double"):
                    np.testing.assert_allclose(left[name], right[name], **TOLERANCE, err_msg=name)
                else:
                    assert left[name].to_pylist() == right[name].to_pylist(), name

    return check
