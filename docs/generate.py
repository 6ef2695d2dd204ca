"""Rewrites the pages that follow from the code: `python docs/generate.py`."""

import json
from pathlib import Path

from wamprobe_jax.catalog.metrics import METRICS
from wamprobe_jax.core.metric import SECTIONS, Card, Metric
from wamprobe_jax.storage.schemas import SCHEMAS, json_schema

DOCS = Path(__file__).parent
MARK = "<!-- The rest is written by docs/generate.py from the metric registry. -->\n"
_UNITS = {
    "distance": "distance",
    "future": "distance or feature units",
    "extractor": "the extractor's",
    "dinov2": "DINOv2's",
}
# These only say that an extra model call, or a part of the layout, is there.
_IMPLIED = {"part", "short", "crossed", "masked", "shuffled"}


def _row(metric: Metric) -> str:
    low, high = ("∞" if end is None else f"{end:g}" for end in metric.range)
    needs = dict.fromkeys(word for word in metric.needs.split() if word not in _IMPLIED)
    cells = (
        f"`{metric.name}`" + " †" * (metric.selection != "default"),
        metric.meaning,
        metric.better or "neither",
        f"{low.replace('∞', '-∞')} to {high} {metric.unit.format(**_UNITS)}".strip(),
        ", ".join(word.replace("_", " ") for word in needs),
    )
    return f"| {' | '.join(cells)} |"


def _card(card: Card) -> str:
    rows = "\n".join(_row(metric) for metric in METRICS if metric.card == card)
    return (
        f"### {card.title}\n\n**Question.** {card.question}\n\n**Formula.** {card.formula}\n\n"
        f"| Metric | Meaning | Better | Range and unit | Needs |\n|---|---|---|---|---|\n{rows}\n\n"
        f"**How it can be fooled.** {card.fooled_by}\n"
    )


def pages() -> dict[Path, str]:
    cards = dict.fromkeys(metric.card for metric in METRICS)
    parts = [(DOCS / "metrics.md").read_text(encoding="utf-8").partition(MARK)[0] + MARK]
    for section, title in SECTIONS.items():
        parts += [f"## {title}\n", *(_card(card) for card in cards if card.section == section)]
    schemas = {
        DOCS / "schemas" / f"{name}-v1.json": json.dumps(json_schema(name), indent=1) + "\n"
        for name in SCHEMAS
    }
    return {DOCS / "metrics.md": "\n".join(parts), **schemas}


if __name__ == "__main__":
    for path, text in pages().items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8")
