"""Named sub-formulas, which keep a scene's rewards and experts readable."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.formulas import formula
from wamprobe_jax.core.formulas.formula import Vector
from wamprobe_jax.core.limits import MAX_FORMULA_LENGTH, MAX_NESTING

# A name that is neither a component (`.x`), a number's exponent nor a function.
_NAME = re.compile(r"(?<![\w.])[^\W\d]\w*\b(?!\s*\()")


class Terms:
    """A term is a formula, or a list of them for a vector. It may use the terms above it.

    >>> Terms({"gap": ["a - b"], "both": ["gap", "1"]}).inline("2 * norm(both)")
    '2 * norm([(a - b), 1])'
    """

    def __init__(self, formulas: Mapping[str, Sequence[str]]) -> None:
        self.formulas = {
            name: f"({texts[0].strip()})" if len(texts) == 1 else f"[{', '.join(texts)}]"
            for name, texts in formulas.items()
        }
        depths: dict[str, int] = {}
        for name, texts in formulas.items():
            for text in texts:
                formula.parse(text)
            used = [other for other in _NAME.findall(self.formulas[name]) if other in formulas]
            for other in used:
                if other not in depths:
                    raise InputError(f"The term {name!r} uses {other!r}: define that above it.")
            depths[name] = 1 + max((depths[other] for other in used), default=0)
            if depths[name] > MAX_NESTING:
                raise InputError(f"The term {name!r} nests deeper than {MAX_NESTING} terms.")

    def inline(self, text: str) -> str:
        """The formula with its terms written out, so that it can be stored with the data."""
        whole = text
        while self.formulas.keys() & _NAME.findall(whole):
            whole = " ".join(_NAME.sub(lambda m: self.formulas.get(m[0], m[0]), whole).split())
            if len(whole) > MAX_FORMULA_LENGTH:
                raise InputError(
                    f"With its terms written out, {text[:80]!r} has over {MAX_FORMULA_LENGTH:,} "
                    "characters. Use each long term fewer times."
                )
        return " ".join(whole.split())


class Scope(Mapping[str, Vector]):
    """Named values for a batch of `shape`, with each term computed once, when first used."""

    def __init__(
        self, terms: Terms, values: Mapping[str, Vector], shape: tuple[int, ...], xp: Any
    ) -> None:
        self._terms, self._values, self._shape, self._xp = terms, dict(values), shape, xp

    def __getitem__(self, name: str) -> Vector:
        if name not in self._values:
            tree = formula.parse(self._terms.formulas[name])
            try:
                # Unlike a whole formula, a term may be a vector.
                self._values[name] = formula.vector_value(tree, self, self._xp)
            except (InputError, TypeError) as error:
                raise InputError(f"in the term {name!r}: {error}") from None
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter({**self._values, **self._terms.formulas})

    def __len__(self) -> int:
        return len(list(iter(self)))

    def stack(self, texts: Sequence[str], dtype: Any) -> Any:
        """[*shape, len(texts)] values of the formulas."""
        xp = self._xp
        values = (xp.asarray(formula.evaluate(text, self, xp), dtype) for text in texts)
        return xp.stack([xp.broadcast_to(value, self._shape) for value in values], -1)


def split(array: Any, sizes: Mapping[str, int]) -> dict[str, Vector]:
    """The leading columns of [..., C] as named vectors of these sizes."""
    columns = (array[..., index] for index in range(array.shape[-1]))
    return {name: tuple(next(columns) for _ in range(size)) for name, size in sizes.items()}
