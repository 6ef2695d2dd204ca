"""The tables of docs/evidence/reference-models.md. A stopped run resumes from --output.

Exits with 1 unless each family's ADE interval lies below that of `copy-last` on every split.
"""

import argparse
import sys
from pathlib import Path
from typing import Any

from timing import hardware_line, print_table

from wamprobe_jax.cli.jax_settings import configure_jax

FAMILIES = ("mlp", "rssm", "transformer", "d3pm", "maskgit")
CONFIGS = Path(__file__).parent.parent / "configs" / "training"


def cell(entry: dict[str, Any] | None, factor: float = 1, digits: int = 2) -> str:
    if not entry or entry["ci"][0] is None:
        return ""
    mean, low, high = (f"{factor * value:z.{digits}f}" for value in (entry["mean"], *entry["ci"]))
    return f"{mean} [{low}, {high}]"


def cells(metrics: dict[str, Any], names: tuple[str, ...]) -> list[str]:
    """ADE is in millimetres."""
    return [cell(metrics.get(name), *((1000, 1) if name == "ade" else ())) for name in names]


def scored(models: list[Any], benchmark: Any, names: tuple[str, ...], **options: Any) -> dict:
    import wamprobe_jax as wp

    summary = wp.evaluate(models, benchmark, metrics=names, **options).summary
    (results,) = summary["results"].values()
    return results


def print_models(results: dict[str, Any], names: tuple[str, ...]) -> None:
    rows = (
        [model, *cells(scores["metrics"], names), scores["verdict"]["sentence"]]
        for model, scores in results.items()
    )
    print_table(["Model", *names, "Verdict"], rows)


def blockpush(output: Path) -> bool:
    from wamprobe_jax.training import train

    models = [
        train("blockpush", architecture=name, output=output / f"blockpush-{name}")
        for name in FAMILIES
    ]
    blind = train("blockpush", hide_action=True, output=output / "blockpush-mlp-blind")
    names = ("ade", "cda_objects")
    results = scored([*models, blind, "copy-last"], "blockpush", names, split="all", contexts=1000)
    splits = list(results["copy-last"]["by_split"])
    rows = (
        [metric, model, *(cells(scores["by_split"][split], (metric,))[0] for split in splits)]
        for metric in names
        for model, scores in results.items()
    )
    print_table(["Metric", "Model", *splits], rows)

    stepped = [
        {"source": model, "name": f"{name}, steps={steps}", "sampling": {"steps": steps}}
        for name, model in zip(FAMILIES[-2:], models[-2:], strict=True)
        for steps in (1, 4)
    ]
    names = ("ade", "cda", "cda_objects")
    print_models(scored([models[0], blind, *stepped], "blockpush", names, contexts=200), names)

    def interval(model: str, split: str) -> list[float]:
        return results[model]["by_split"][split]["ade"]["ci"]

    return all(interval(m, s)[1] < interval("copy-last", s)[0] for m in FAMILIES for s in splits)


def libero_states(output: Path, data: Path) -> None:
    from wamprobe_jax.training import train

    model = train(data, config=CONFIGS / "libero_mlp.yaml", output=output / "libero-cf-mini-mlp")
    names = ("ade", "cda", "cda_objects", "spearman")
    print_models(scored([model, "copy-last"], "libero-cf-mini", names), names)


def libero_pixels(output: Path) -> None:
    from wamprobe_jax.training import train

    model = train(config=CONFIGS / "libero_video.yaml", output=output / "libero-stove-video")
    names = ("cda", "shuffle_drop", "psnr")
    print_models(scored([model], CONFIGS / "libero_stove_frames.yaml", names), names)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("runs/reference-models"))
    table = parser.add_mutually_exclusive_group()
    table.add_argument("--libero-data", type=Path, help="LIBERO's table, from this training data")
    table.add_argument("--libero-pixels", action="store_true", help="needs LIBERO's environment")
    arguments = parser.parse_args()
    configure_jax()
    met = True
    if arguments.libero_data:
        libero_states(arguments.output, arguments.libero_data)
    elif arguments.libero_pixels:
        libero_pixels(arguments.output)
    else:
        met = blockpush(arguments.output)
    print(hardware_line(("jax", "flax", "optax")))
    sys.exit(not met)


if __name__ == "__main__":
    main()
