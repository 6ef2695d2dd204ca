"""Gives one spelling to ids that are the same whole number, such as `1` and `1.0`."""

from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

_WHOLE = r"^(0|-?[1-9][0-9]*)"
# Without its plus sign, `1e5` may be a hash.
_EXPONENT = r"^-?[0-9](\.[0-9]{1,30})?[eE]\+[0-9]{1,2}$"
_LARGEST_EXACT = 2**53


def _without_exponent(text: str) -> str:
    number = Decimal(text)
    return str(int(number)) if number == int(number) and abs(number) <= _LARGEST_EXACT else text


def plain_ids(texts: pa.Array, *, points_may_group: bool = False) -> pa.Array:
    """Text ids, with whole numbers written without a fraction or an exponent.

    pandas writes a column of integers as `1.0` once it has a gap, and R writes `1e+05`. All other
    ids stay as they are. With `points_may_group`, `1,0` is 1, and `1.000` may be a thousand.

    >>> plain_ids(pa.array(["1.0", "1e+05", "007", "1.10", "v1.0", "1e5"])).to_pylist()
    ['1', '100000', '007', '1.10', 'v1.0', '1e5']
    """
    # Most ids have none of these marks, and searching all their bytes is quick.
    characters = bytes(texts.buffers()[2] or b"")
    if not any(mark in characters for mark in b".,+"):
        return texts
    fraction = r"[.,](0|00|0{4,})$" if points_may_group else r"\.0+$"
    texts = pc.replace_substring_regex(texts, _WHOLE + fraction, r"\1")
    has_exponent = pc.match_substring_regex(texts, _EXPONENT)
    written = map(_without_exponent, texts.filter(has_exponent).to_pylist())
    return pc.replace_with_mask(texts, has_exponent, pa.array(list(written), texts.type))
