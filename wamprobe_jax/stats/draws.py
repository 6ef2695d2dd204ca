"""Random resamples, each addressed by its number, so that chunking cannot change it.

Resample 0 is always the sample as observed. The observed statistic then comes from the same
arithmetic as the resampled ones.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from wamprobe_jax.stats.blocks import ALIGNMENT, Budget
from wamprobe_jax.stats.inputs import Array
from wamprobe_jax.stats.units import Units

_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
_KEY_PARITY = np.uint32(0x1BD11BDA)
# Indices held at once while counting. Past this, resamples are counted a few at a time.
_MAX_INDICES = 2**22
_CACHED_COUNTS = 2**21
POISSON_FROM = 4096
"""From this many units on, counts are not made by counting `bootstrap_indices`."""
_SIGMAS = 6
# The two of Chris Wellons's hash lowbias32, and a prime near 2^32 over the golden ratio.
_MULTIPLIERS = tuple(map(np.uint32, (0x7FEB352D, 0x846CA68B, 0x9E3779B1)))


def threefry2x32(
    key: jax.Array, x0: jax.Array, x1: jax.Array, rounds: int = 13
) -> tuple[jax.Array, jax.Array]:
    """Threefry-2x32 of Salmon, Moraes, Dror and Shaw (2011), on the counter `(x0, x1)`.

    `jax.random` uses the same cipher with 20 rounds, but on a CPU runs them as a loop over
    arrays. Written out, the rounds fuse into one vectorised kernel. 13 rounds is the authors'
    reduced variant, Threefry-2x32-13.
    """
    schedule = (key[0], key[1], key[0] ^ key[1] ^ _KEY_PARITY)
    x0, x1 = x0 + schedule[0], x1 + schedule[1]
    for done in range(1, rounds + 1):
        bits = _ROTATIONS[(done - 1) % 8]
        x0 = lax.add(x0, x1)
        left = lax.shift_left(x1, np.uint32(bits))
        right = lax.shift_right_logical(x1, np.uint32(32 - bits))
        x1 = lax.bitwise_xor(lax.bitwise_or(left, right), x0)
        if done % 4 == 0:
            injection = done // 4
            x0 = x0 + schedule[injection % 3]
            x1 = x1 + schedule[(injection + 1) % 3] + np.uint32(injection)
    return x0, x1


def key_words(key: jax.Array) -> jax.Array:
    """The two uint32 of a key. The longer keys of JAX's other generators are folded."""
    if jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
        key = jax.random.key_data(key)
    return key if len(key) == 2 else jnp.stack(threefry2x32(key[:2], key[2], key[3]))


def independent_key(key: jax.Array, stream: int) -> jax.Array:
    """A threefry key whose draws are independent of those made here with `key`."""
    typed = jax.random.wrap_key_data(key_words(key), impl="threefry2x32")
    return jax.random.fold_in(typed, stream)


def random_words(key: jax.Array, numbers: jax.Array, length: int) -> jax.Array:
    """`[C, length]` uniform uint32 for the resamples `numbers[C]`."""
    key = key_words(key)
    shape = (len(numbers), length)
    resample = lax.broadcast_in_dim(numbers.astype(jnp.uint32), shape, (0,))
    return threefry2x32(key, lax.broadcasted_iota(jnp.uint32, shape, 1), resample)[0]


def below(words: jax.Array, limit: int | Array, most: int | None = None) -> jax.Array:
    """`floor(words * limit / 2^32)`: integers below `limit`, equally likely to within 2^-32.

    An array of limits needs `most`, a bound on them, since small ones take fewer products.
    `lax.mulhi` gives the same numbers, but XLA cannot split that operation among devices.
    """
    half, low_bits, factor = np.uint32(16), np.uint32(0xFFFF), jnp.asarray(limit, jnp.uint32)
    upper, lower = words >> half, words & low_bits
    if int(most or limit) < 2**16:
        return (upper * factor + ((lower * factor) >> half)) >> half
    small, large = factor & low_bits, factor >> half
    middle = upper * small + ((lower * small) >> half)
    return upper * large + (middle >> half) + (((middle & low_bits) + lower * large) >> half)


def bootstrap_indices(key: jax.Array, numbers: jax.Array, units: Units) -> jax.Array:
    """`[C, G]` units drawn with replacement, each from the stratum of the unit that it replaces."""
    words = random_words(key, numbers, units.count)
    if units.stratum_size is None or units.stratum_start is None:
        drawn = below(words, units.count).astype(jnp.int32)
    else:
        sizes = units.stratum_size[None]
        drawn = below(words, sizes, units.count).astype(jnp.int32) + units.stratum_start[None]
    return jnp.where(numbers[:, None] == 0, lax.broadcasted_iota(jnp.int32, words.shape, 1), drawn)


def stored(array: jax.Array) -> jax.Array:
    """The same values, which XLA must write to memory before it goes on.

    On a CPU it ignores barriers: it copies the cipher into each use of a draw, and into loops whose
    indices keep them from being vectorised. But it fuses nothing through a scatter.
    """
    corner = (np.zeros(2, np.int32),) * array.ndim
    return array.at[corner].add(np.zeros(2, array.dtype), mode="promise_in_bounds")


def _counted(counts: jax.Array, drawn: jax.Array, kept: jax.Array | None = None) -> jax.Array:
    """`[C, G]` counts, with one more for each of a row's `drawn` units that is `kept`."""
    cells = drawn + lax.iota(jnp.int32, len(counts))[:, None] * counts.shape[1]
    cells = cells if kept is None else stored(jnp.where(kept, cells, counts.size))
    mode = "promise_in_bounds" if kept is None else "drop"
    flat = counts.ravel().at[cells.ravel()].add(1, mode=mode, wrap_negative_indices=False)
    return flat.reshape(counts.shape)


def _seed_words(key: jax.Array, counters: jax.Array, streams: range) -> jax.Array:
    """`[S, C]` uniform uint32, from cipher inputs that no call of `random_words` reaches."""
    shape = (len(streams), len(counters))
    labels = np.uint32(2**31 + streams.start) + lax.broadcasted_iota(jnp.uint32, shape, 0)
    counters = lax.broadcast_in_dim(counters.astype(jnp.uint32), shape, (1,))
    return stored(threefry2x32(key_words(key), counters, labels)[0])


def crossed_words(rows: jax.Array, columns: jax.Array) -> jax.Array:
    """`[C, G]` uniform uint32 from `[2, C]` and `[2, G]`, at an eighth of the cipher's cost.

    A word is a bijection of its column's second word, and also of its row's. So along any row, and
    along any column, the words are as independent as those inputs. The rounds of multiplying and
    shifting serve only to hide how one row relates to another.
    """
    (row, second_row), (column, second_column) = rows[:, :, None], columns[:, None]
    words = (row ^ column) * _MULTIPLIERS[0]
    words = ((words ^ (words >> 16)) + second_column) * _MULTIPLIERS[1] + second_row
    return (words ^ (words >> 15)) * _MULTIPLIERS[2]


class LongResamples(NamedTuple):
    """Multinomial counts of many units, with few of the scattered additions that are so slow.

    Independent Poisson counts are multinomial given their total. Their rate leaves that total
    short of the number of units, and ordinary draws make up the rest. In about 2 resamples of 10^9
    it misses its window, and that resample has a few units too many or too few.
    """

    unit_words: jax.Array
    """`[2, G]`"""
    draw_words: jax.Array
    """`[2, W]` for the most draws that a resample can lack."""

    @classmethod
    def of(cls, key: jax.Array, size: int) -> "LongResamples":
        window = 2 * math.ceil(_SIGMAS * math.sqrt(size))
        words = _seed_words(key, lax.iota(jnp.uint32, size + window), range(2))
        return cls(words[:, :size], words[:, size:])

    @staticmethod
    def seeds(key: jax.Array, numbers: jax.Array) -> jax.Array:
        """`[4, C]` words that stand for the resamples `numbers`. Here 0 is one like any other."""
        return _seed_words(key, numbers, range(2, 6))

    @property
    def size(self) -> int:
        return self.unit_words.shape[1]

    def poisson(self, seeds: jax.Array, unit_words: jax.Array) -> jax.Array:
        """`[C, T]` Poisson counts, for any `[2, T]` of the `unit_words`."""
        rate = 1 - self.draw_words.shape[1] / 2 / self.size
        chances = [math.exp(-rate) * rate**k / math.factorial(k) for k in range(20)]
        tails = filter(None, (round(2**32 * sum(chances[k:])) for k in range(1, len(chances))))
        # Processors compare signed integers faster.
        signed = lax.bitcast_convert_type(crossed_words(seeds[:2], unit_words), jnp.int32)
        reached = (lax.lt(signed, np.int32(tail - 2**31)).astype(jnp.int32) for tail in tails)
        return functools.reduce(lax.add, reached)

    def top_up(self, seeds: jax.Array, totals: jax.Array) -> tuple[jax.Array, jax.Array]:
        """`[C, W]` drawn units, and which of them are needed after Poisson counts of `totals`."""
        words = crossed_words(seeds[2:], self.draw_words)
        is_needed = lax.iota(jnp.int32, words.shape[1])[None] < (self.size - totals)[:, None]
        return below(words, self.size).astype(jnp.int32), is_needed

    def counts(self, key: jax.Array, numbers: jax.Array, dtype: Any) -> jax.Array:
        """`[C, G]` whole resamples."""
        seeds = self.seeds(key, numbers)
        drawn = jnp.where(numbers[:, None] == 0, 1, self.poisson(seeds, self.unit_words))
        if dtype == jnp.uint8:
            # The same low byte. Without this detour, LLVM narrows each comparison by itself.
            drawn = lax.bitcast_convert_type(drawn.astype(jnp.float32) + 2**23, jnp.int32)
        counts = stored(drawn.astype(dtype))
        half = self.size // 2
        halves = (counts[:, start : start + half].astype(jnp.int32) for start in (0, half))
        totals = sum(row_sums(*halves)) + self.size % 2 * counts[:, -1].astype(jnp.int32)
        return _counted(counts, *self.top_up(seeds, totals))


def row_sums(*tables: jax.Array) -> tuple[jax.Array, ...]:
    """The `[C]` sums of each `[C, G]` table, in one pass that XLA fuses with what makes them.

    On a CPU it does so only for two tables or more.
    """
    zeros = tuple(np.zeros((), table.dtype) for table in tables)
    return lax.reduce(tables, zeros, lambda a, b: tuple(map(lax.add, a, b)), (1,))


def are_long(units: Units) -> bool:
    """Whether the units are so many that `LongResamples` draws their counts."""
    return units.stratum_size is None and units.count >= POISSON_FROM


def bootstrap_counts(
    key: jax.Array, numbers: jax.Array, units: Units, budget: Budget | None = None
) -> jax.Array:
    """`[C, G]` multinomial counts, as bytes, or as floats if they are few enough to stay in cache.

    A count overflows at 256, which has a chance below 1/256!.
    """
    cells = len(numbers) * units.count
    long = LongResamples.of(key, units.count) if are_long(units) else None

    def count(batch: jax.Array) -> jax.Array:
        if long:
            return long.counts(key, batch, jnp.float32 if cells <= _CACHED_COUNTS else jnp.uint8)
        zeros = jnp.zeros((len(batch), units.count), jnp.uint8)
        return _counted(zeros, bootstrap_indices(key, batch, units))

    if cells <= (budget or Budget.current()).cells(_MAX_INDICES):
        return count(numbers)
    batches = numbers.reshape(-1, math.gcd(len(numbers), ALIGNMENT))
    return lax.map(count, batches).reshape(len(numbers), units.count)


def signs(key: jax.Array, numbers: jax.Array, length: int, *, exact: bool) -> jax.Array:
    """`[C, length]` of +1 and -1: random, or with `exact` the binary digits of each number."""
    words = numbers.astype(jnp.uint32)[:, None]
    if not exact:  # one word gives 32 signs
        drawn = random_words(key, numbers, math.ceil(length / 32))
        words = stored(jnp.where(words == 0, np.uint32(0), drawn))
    bits = (words[:, :, None] >> lax.iota(jnp.uint32, 32)[None, None]) & np.uint32(1)
    return (1 - 2 * bits.astype(jnp.int8)).reshape(len(numbers), -1)[:, :length]


def permutations(key: jax.Array, numbers: jax.Array, length: int) -> jax.Array:
    """`[C, length]` random orders of `range(length)`."""
    # 64-bit sort keys, since 32-bit ones tie in long rows and a tie keeps the observed order.
    words = random_words(key, numbers, 2 * length)
    identity = lax.broadcasted_iota(jnp.int32, (len(numbers), length), 1)
    order = lax.sort((words[:, :length], words[:, length:], identity), num_keys=2)[2]
    return jnp.where(numbers[:, None] == 0, identity, order)
