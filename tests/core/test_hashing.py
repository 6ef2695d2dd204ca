import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from wamprobe_jax.core.hashing import context_seeds, numbered_seeds

RUNS = st.builds(range, st.integers(0, 1200), st.integers(1201, 1300)).map(list)


@given(st.text("ab-é", max_size=5), st.lists(st.integers(0, 2**32 - 1), min_size=1) | RUNS)
def test_numbered_contexts_get_the_seeds_of_their_text(prefix, numbers):
    ids = np.array([f"{prefix}{number}" for number in numbers])
    np.testing.assert_array_equal(
        numbered_seeds(prefix, np.array(numbers), 7, 3, purpose="model"),
        context_seeds(ids, 7, 3, purpose="model"),
    )
