"""Whether two runs were scored on the same contexts, by their entries under `benchmarks`."""

from collections.abc import Iterator, Mapping
from typing import Any

Described = Mapping[str, Any]
_LONGEST_VALUE = 80
# These size the offline branches or the planner's chunks, and leave an episode's start alone.
_BRANCH_KEYS = ("branches", "horizon", "families")


def is_same_suite(a: Described, b: Described) -> bool:
    """Whether they hold the same contexts and truth, however each was stored.

    Two datasets must have the same bytes, which say more than the recipe that both cite.
    """
    x, y = a["recipe"], b["recipe"]
    if "episodes" in a:
        return _starts(x) == _starts(y)
    if "arrays" in x:
        return any(_truth(x, plain=plain) == _truth(y, plain=plain) for plain in (False, True))
    return a["identity"] in (b["identity"], y.get("same_as")) or x.get("same_as") == b["identity"]


def _truth(recipe: Described, *, plain: bool) -> dict[str, Any]:
    """A recipe of arrays, with its ids as they were written, or with `1.0` written as `1`."""
    hashes = recipe.get("arrays", {}) | (recipe.get("plain_ids", {}) if plain else {})
    return {key: value for key, value in recipe.items() if key != "plain_ids"} | {"arrays": hashes}


def _starts(recipe: Described) -> dict[str, Any]:
    """The part of a closed-loop recipe that decides where its episodes start."""
    return {key: value for key, value in recipe.items() if key not in _BRANCH_KEYS}


def differences(a: Any, b: Any, path: str = "") -> Iterator[str]:
    """Describe each place where two JSON values differ, apart from their hashes.

    >>> list(differences({"planner": {"horizon": 8}}, {"planner": {"horizon": 4}}))
    ['planner.horizon is 8 against 4']
    """
    if isinstance(a, list) and isinstance(b, list) and len(a) == len(b) == 1:
        a, b = a[0], b[0]
    if isinstance(a, dict) and isinstance(b, dict):
        for key in {**a, **b}:
            if key != "hash":
                yield from differences(a.get(key), b.get(key), f"{path}.{key}" if path else key)
    elif a != b:
        yield f"{path} is {str(a)[:_LONGEST_VALUE]} against {str(b)[:_LONGEST_VALUE]}"


def _array_difference(a: Described, b: Described) -> str:
    """Why two sets of saved predictions do not pair."""
    x, y = a["recipe"]["arrays"], b["recipe"]["arrays"]
    if x["context_ids"] != y["context_ids"]:
        x, y = (_truth(side["recipe"], plain=True)["arrays"] for side in (a, b))
    for size in ("contexts", "branches"):
        if a[size] != b[size]:
            return f"they have {a[size]:,} and {b[size]:,} {size}"
    if x["context_ids"] != y["context_ids"]:
        return "their context ids differ. Without `context_ids`, rows are numbered from 0"
    if changed := [name for name in x if y.get(name, x[name]) != x[name]]:
        return (
            f"they hold different values of {', '.join(changed)}. Rows are matched by "
            "`context_ids`, or else by position, and branches must be in one order"
        )
    if lone := sorted(x.keys() ^ y.keys()):
        return f"only one of them holds {', '.join(lone)}. Save the same arrays in both"
    return "; ".join(differences(a["recipe"], b["recipe"]))


def _as_generated(described: Described) -> dict[str, Any]:
    """A dataset's recipe as its source's, at the size that the run chose."""
    recipe = described["recipe"]
    if "dataset" not in recipe:
        return recipe
    return recipe["source"] | {key: described[key] for key in ("contexts", "branches", "splits")}


def _causes(a: Described, b: Described) -> str:
    """Why two suites have different identities."""
    x, y = a["recipe"], b["recipe"]
    if "episodes" in a:
        return "; ".join(differences(_starts(x), _starts(y)))
    if "dataset" in x and x["dataset"] == y.get("dataset"):
        chosen = "; ".join(differences(_as_generated(a), _as_generated(b)))
        return chosen or "they chose different branches of one dataset"
    if "dataset" in x and "dataset" in y:
        sources = "; ".join(differences(x["source"], y["source"]))
        return sources or "the files of their datasets differ"
    if "dataset" in x or "dataset" in y:
        changed = "; ".join(differences(_as_generated(a), _as_generated(b)))
        rule = (
            "a run on a dataset pairs with one on the benchmark that it was built from only if "
            "it has the same contexts, with all their stored branches and steps"
        )
        return f"{changed}: {rule}" if changed else rule
    return "; ".join(differences(x, y)) or "their data differ"


def suite_difference(a: Described, b: Described) -> str | None:
    """Why they do not pair, as a clause, or None if they do."""
    length, called = ("steps", "time limit") if "episodes" in a else ("horizon", "horizon")
    if a[length] != b[length]:
        return f"the {called} is {a[length]} against {b[length]}"
    for task in (name for name in a["tasks"] if name in b["tasks"]):
        for key, called in (("success", "success criterion"), ("reward", "reward")):
            if changed := list(differences(a["tasks"][task][key], b["tasks"][task][key], key)):
                return f"the {called} of {task} differs ({'; '.join(changed)})"
    if is_same_suite(a, b):
        if ("stopping" in a or "stopping" in b) and a["contexts"] != b["contexts"]:
            return (
                f"they stopped after {a['contexts']:,} and {b['contexts']:,} contexts. Give both "
                "models to one run, which compares them and allows for its stop"
            )
        return None
    if "arrays" in a["recipe"] and "arrays" in b["recipe"]:
        return _array_difference(a, b)
    identities = f"{a['identity'][:12]} against {b['identity'][:12]}"
    return f"the suite identity is {identities} ({_causes(a, b)})"
