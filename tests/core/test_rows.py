import numpy as np
import pytest

from wamprobe_jax.core.rows import RowIndex, gather


@pytest.mark.parametrize(
    ("known", "found", "rows"),
    [(["m", "b", "m", "cc"], [1, 2, 4, 5], [0, 3, 1, 0]), ([], [], [])],
)
def test_ids_are_found_at_their_first_row(known, found, rows):
    index = RowIndex(np.array(known, str))
    positions, places = index.find(np.array(["a", "m", "cc", "z", "b", "m", "c"]))
    assert (positions.tolist(), places.tolist()) == (found, rows)


@pytest.mark.parametrize("rows", [[8, 0, 3, 3, 2, 7], [4, 3]])
def test_rows_come_from_their_pieces_in_the_order_asked(rows):
    whole = np.arange(18).reshape(9, 2)
    pieces = [whole[:3], whole[3:3], whole[3:8], whole[8:]]
    starts = np.cumsum([0, *map(len, pieces)])
    found = gather(starts, np.array(rows), lambda piece, own: pieces[piece][own])
    np.testing.assert_array_equal(found, whole[rows])
