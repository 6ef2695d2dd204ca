"""Results that carry their replicates, and still unpack as the plain named tuples do."""

from typing import Any

import jax


class WithReplicates:
    """Mixed into a named tuple, it adds the attribute `replicates`. The result is a pytree."""

    replicates: Any = None

    def __init_subclass__(cls) -> None:
        def flatten(result: Any) -> tuple[tuple, None]:
            return (*result, result.replicates), None

        def unflatten(_: None, leaves: Any) -> Any:
            return cls.of(leaves[:-1], leaves[-1])

        jax.tree_util.register_pytree_node(cls, flatten, unflatten)

    @classmethod
    def of(cls, fields: Any, replicates: Any) -> Any:
        result = cls(*fields)
        result.replicates = replicates
        return result
