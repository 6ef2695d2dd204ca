"""Random numbers addressed by a key and two counters.

On a CPU, a program that calls `jax.random` takes much longer to compile than one that has the
cipher written out, and small runs are mostly compilation.
"""

import jax
import jax.numpy as jnp

from wamprobe_jax.stats.draws import threefry2x32


def uniform(words: jax.Array, rows: jax.Array, columns: int) -> jax.Array:
    """[R, columns] float32 strictly between 0 and 1, from a key's two words and [R] row numbers.

    More rows or columns never change the others.

    >>> words = jnp.array([1, 2], jnp.uint32)
    >>> bool(uniform(words, jnp.arange(5), 9)[3, 1] == uniform(words, jnp.array([3]), 2)[0, 1])
    True
    """
    shape = (len(rows), columns)
    row = jnp.broadcast_to(rows.astype(jnp.uint32)[:, None], shape)
    bits = threefry2x32(words, row, jax.lax.broadcasted_iota(jnp.uint32, shape, 1))[0]
    # 23 bits and a half are exact in float32.
    return ((bits >> 9).astype(jnp.int32).astype(jnp.float32) + 0.5) * 2.0**-23


def normal(words: jax.Array, rows: jax.Array, columns: int) -> jax.Array:
    """As `uniform`, but standard normal draws."""
    return 2**0.5 * jax.lax.erf_inv(2 * uniform(words, rows, columns) - 1)
