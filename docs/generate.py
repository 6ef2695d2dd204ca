"""Rewrites the pages that follow from the code, and the picture: `python docs/generate.py`."""

import inspect
import json
from pathlib import Path

import reference

import wamprobe_jax as wp
from wamprobe_jax.catalog.metrics import METRICS
from wamprobe_jax.catalog.models import MODELS
from wamprobe_jax.core.metric import SECTIONS, Card, Metric
from wamprobe_jax.core.registry import Entry, import_object
from wamprobe_jax.storage.schemas import SCHEMAS, json_schema

DOCS = Path(__file__).parent
PICTURE = DOCS / "images" / "branches.svg"
MARK = "<!-- The rest is written by docs/generate.py. -->\n"
_UNITS = {
    "distance": "distance",
    "future": "distance or feature units",
    "extractor": "the extractor's",
    "dinov2": "DINOv2's",
}
# These only say that an extra model call, or a part of the layout, is there.
_IMPLIED = {"part", "short", "crossed", "masked", "shuffled", "changed", "redrawn"}
_IMPLIED |= {"forced", "pinned"}


def _needs(words: str) -> str:
    needs = dict.fromkeys(word for word in words.split() if word not in _IMPLIED)
    return ", ".join(word.replace("_", " ") for word in needs)


def _metric_row(metric: Metric) -> tuple[str, ...]:
    low, high = ("∞" if end is None else f"{end:g}" for end in metric.range)
    return (
        f"`{metric.name}`" + " †" * (metric.selection != "default"),
        metric.meaning,
        metric.better or "neither",
        f"{low.replace('∞', '-∞')} to {high} {metric.unit.format(**_UNITS)}".strip(),
        _needs(metric.needs),
    )


def _card(card: Card) -> str:
    rows = [_metric_row(metric) for metric in METRICS if metric.card == card]
    table = reference.table(("Metric", "Meaning", "Better", "Range and unit", "Needs"), rows)
    return (
        f"### {card.title}\n\n**Question.** {card.question}\n\n**Formula.** {card.formula}\n\n"
        f"{table}\n**How it can be fooled.** {card.fooled_by}\n"
    )


def _metric_cards() -> list[str]:
    cards, parts = dict.fromkeys(metric.card for metric in METRICS), []
    for section, title in SECTIONS.items():
        parts += [f"## {title}\n", *(_card(card) for card in cards if card.section == section)]
    return parts


def _model_row(entry: Entry) -> tuple[str, ...]:
    factory = import_object(entry.factory)
    declared = factory(**entry.options).capabilities
    options = inspect.signature(factory).parameters.values()
    options = [option for option in options if option.default is not option.empty]
    gives = {
        declared.future: declared.future != "none",
        "scores": declared.scores_actions,
        "actions": declared.proposes_actions,
        "variance": declared.gives_variance,
        "sampled": declared.stochastic,
    }
    return (
        f"`{entry.name}`" + " ‡" * entry.default,
        entry.summary,
        ", ".join(name for name, is_given in gives.items() if is_given),
        ", ".join(f"`{option.name}: {json.dumps(option.default)}`" for option in options),
        _needs(declared.needs),
    )


def _model_cards() -> list[str]:
    heads = ("Model", "What it predicts", "Gives", "Options", "Needs")
    # A model that needs weights has a card of its own.
    baselines = (entry for entry in MODELS if entry.factory.startswith("wamprobe_jax.models."))
    return [reference.table(heads, map(_model_row, baselines))]


def pages() -> dict[Path, str]:
    """The text of each generated file. What stands above a page's mark is written by hand."""
    generated = {
        "reference/metrics.md": _metric_cards(),
        "reference/baselines.md": _model_cards(),
        "reference/commands.md": reference.commands(),
        "reference/config.md": reference.config(),
        "reference/api.md": reference.api_names(),
    }
    texts = {}
    for name, parts in generated.items():
        head, mark, _ = (DOCS / name).read_text(encoding="utf-8").partition(MARK)
        if not mark:
            raise ValueError(f"docs/{name} has lost the line {MARK}")
        texts[DOCS / name] = "\n".join([head + mark, *parts])
    for name in SCHEMAS:
        texts[DOCS / "schemas" / f"{name}-v1.json"] = json.dumps(json_schema(name), indent=1) + "\n"
    return texts


def example() -> dict:
    """A typical context with three actions, under a model that ignores them."""
    result = wp.evaluate(
        "action-agnostic",
        "blockpush",
        contexts=20,
        branches=3,
        families="orthogonal",
        metrics="ade",
    )
    return result.examples["examples"]["blockpush"]["action-agnostic"]["typical"]


def picture(shown: dict) -> str:
    """With a width, since it would otherwise fill the index page's first screen."""
    drawn = str(wp.branch_picture(shown, "action-agnostic"))
    return drawn.replace("<svg ", '<svg width="420" ', 1) + "\n"


if __name__ == "__main__":
    for path, text in {**pages(), PICTURE: picture(example())}.items():
        path.write_text(text, encoding="utf-8")
