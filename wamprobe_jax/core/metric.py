"""A metric's registry entry: plain data that names its kernel by import path."""

import dataclasses
from dataclasses import dataclass
from typing import Literal

Section = Literal["causal", "physics", "control", "uncertainty", "auxiliary", "efficiency"]

SECTIONS: dict[Section, str] = {
    "causal": "Does the future follow the action?",
    "physics": "Is it physically right?",
    "control": "Does it help to choose actions?",
    "uncertainty": "Does it know what it does not know?",
    "auxiliary": "How do the frames look? (never ranked)",
    "efficiency": "What does it cost?",
}


@dataclass(frozen=True)
class Card:
    """What a family of metrics asks, how it answers, and how a model could game it."""

    title: str
    section: Section
    question: str
    formula: str
    fooled_by: str


@dataclass(frozen=True)
class Metric:
    """A metric: its kernel, the signals that it takes, what it needs, and how it is reported."""

    name: str
    card: Card
    meaning: str
    kernel: str
    inputs: str
    """The kernel's arguments, as `argument=signal`, or one word where the names agree."""
    needs: str
    """Words that `evaluation.needs` checks. The metric is skipped if one is unmet."""
    output: str | None = None
    """The field to take, where the kernel gives a named tuple."""
    part: str | None = None
    """One of the layout's parts or fields. `*` stands for each field in turn."""
    unit: str = ""
    """`{distance}`, `{future}` and `{extractor}` are filled in for each run."""
    range: tuple[float | None, float | None] = (0.0, None)
    better: Literal["higher", "lower"] | None = "lower"
    aggregation: Literal["mean", "rows", "pooled", "sums", "timing"] = "mean"
    """`mean`: the kernel scores each context or branch, and values are averaged in that order.
    `rows`: it takes one row for each context, and is bootstrapped whole. `pooled`: it takes one
    row for each branch, and has no interval. `sums`: its signals are [N, C] sums, and it takes
    their NumPy totals over contexts and samples."""
    per_sample: bool = True
    """Scored on each sample and averaged. Otherwise the kernel sees all samples at once."""
    selection: Literal["default", "all", "named"] = "all"
    """The smallest choice of `--metrics` that includes it."""
    by_phase: bool = False
    version: int = 1
    other_space_version: int | None = None
    """Its version for models that predict pixels or latents, where that differs."""

    def version_for(self, future: str) -> int:
        """Its version for a model that predicts this kind of future."""
        is_other = future in ("pixels", "latents") and self.part is None
        return self.other_space_version if is_other and self.other_space_version else self.version

    @property
    def has_context_values(self) -> bool:
        """Whether it is the mean of one value for each context, so that models pair by context."""
        return self.aggregation in ("mean", "sums")

    @property
    def worst(self) -> float | None:
        """The worst possible value, where there is one."""
        if self.better is None:
            return None
        low, high = self.range
        return high if self.better == "lower" else low

    def of(self, part: str, **changes: object) -> "Metric":
        """The same metric on one part of the state."""
        needs = f"{self.needs} states part"
        meaning = f"`{self.name}` on {'each field' if part == '*' else 'the ' + part} alone."
        values = {"name": f"{self.name}_{part}", "meaning": meaning, "needs": needs, **changes}
        return dataclasses.replace(self, part=part, **values)  # type: ignore[arg-type]

    def variant(self, name: str, meaning: str, **changes: object) -> "Metric":
        """Another metric of the same card."""
        return dataclasses.replace(self, name=name, meaning=meaning, **changes)  # type: ignore[arg-type]
