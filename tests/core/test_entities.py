"""A flat state as a table of entities."""

import numpy as np
import pytest

from wamprobe_jax.core.entities import entity_table
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.layout import ActionSpec, Field, Layout

ACTION = ActionSpec("a", ("x",), (-1,), (1,))
FIELDS = (
    Field("score", 1, kind="scalar", scale=0),
    Field("cup", 2, entity_type="dish"),
    Field("cup_lid", 2, entity_type="dish"),
    Field("cup_lid_alive", kind="alive"),
    Field("cup_velocity", 2, kind="velocity"),
    Field("cup_heat", 1, kind="scalar"),
    Field("wall", 2, "setting"),
)


def test_each_field_goes_to_the_entity_with_the_longest_matching_name():
    table = entity_table(Layout(FIELDS, ACTION))
    assert table.names == ("cup", "cup_lid", "wall")
    assert (table.types, table.type_ids.tolist()) == (("dish", "wall"), [0, 0, 1])
    assert table.mutable.tolist() == [True, True, False]
    assert [part.tolist() for part in table.rows(np.arange(10, 21))] == [
        [[11, 12], [13, 14], [19, 20]],
        [[16, 17], [0, 0], [0, 0]],
        [1, 15, 1],
        [[18], [0], [0]],
        [10],
    ]


@pytest.mark.parametrize("count", [1, 2, len(FIELDS)])
def test_rows_give_back_their_states(count):
    layout = Layout(FIELDS[:count], ACTION)
    table, states = entity_table(layout), np.random.default_rng(0).random((2, 3, layout.size))
    np.testing.assert_array_equal(table.states(table.rows(states)), states)


@pytest.mark.parametrize("extent", [(1.0,), (1.0, 0.0)])
def test_an_extent_needs_a_width_for_each_axis(extent):
    with pytest.raises(InputError, match="needs 2 extents above 0"):
        Field("cup", 2, extent=extent)
