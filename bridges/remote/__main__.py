"""`python -m wamprobe_jax.bridges.remote`: the server, where there is only NumPy and msgpack."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from wamprobe_jax.bridges.remote import DEFAULT_HOST, DEFAULT_MEGABYTES, DEFAULT_PORT, access
from wamprobe_jax.bridges.remote.hosted import Hosted
from wamprobe_jax.bridges.remote.server import serve
from wamprobe_jax.core import exit_codes
from wamprobe_jax.core.blame import blaming, no_exit
from wamprobe_jax.core.declarations import held_to, is_built
from wamprobe_jax.core.errors import InputError, WamprobeError
from wamprobe_jax.core.model import Capabilities
from wamprobe_jax.core.user_code import load_user_object


def _mapping(text: str) -> dict[str, Any]:
    try:
        if isinstance(value := json.loads(text), dict):
            return value
    except (ValueError, RecursionError):
        pass
    raise argparse.ArgumentTypeError("it must be a JSON object, such as '{\"steps\": 4}'")


def _load(source: str, options: dict[str, Any]) -> Hosted:
    model = named = load_user_object(source)
    if callable(model) and not is_built(model):
        with blaming(f"Building {source}"):
            model = model(**options)
    elif options:
        raise InputError(f"{source} is already built, so it takes no options.")
    if not isinstance(getattr(model, "capabilities", None), Capabilities):
        raise InputError(
            f"{source} is a {type(model).__name__}, not a model. Give it `capabilities` and the "
            "methods of wp.Model. `wamprobe-jax serve` also takes step functions and modules."
        )
    return Hosted(held_to(named, model, source), source=source, options=options)


def main(arguments: list[str] | None = None) -> int:
    """Serve until interrupted, and give the exit code."""
    parser = argparse.ArgumentParser(
        "python -m wamprobe_jax.bridges.remote",
        description="Host a model for `wamprobe-jax run --model URL`. It needs no JAX.",
    )
    add = parser.add_argument
    add("--model", required=True, help="file.py:object or package.module:object")
    add("--options", type=_mapping, default={}, help="JSON arguments of the model's builder")
    add("--host", default=DEFAULT_HOST, help="any but a loopback address needs a token")
    add("--port", type=int, default=DEFAULT_PORT, help="0 picks a free one")
    add("--token-path", type=Path, help=f"a file with the token (default: {access.TOKEN_VARIABLE})")
    add("--max-megabytes", type=int, default=DEFAULT_MEGABYTES, help="for one request")
    add("--traceback", action="store_true", help="show where an error arose")
    # Otherwise `--token SECRET` would pass for `--token-path`.
    parser.allow_abbrev = False
    settings = vars(parser.parse_args(arguments))
    source, options, traceback = map(settings.pop, ("model", "options", "traceback"))
    try:
        with no_exit(InputError, "The model"):
            serve(lambda: _load(source, options), **settings)
    except KeyboardInterrupt:
        return exit_codes.INTERRUPTED
    except WamprobeError as error:
        if traceback:
            raise
        print(f"Error: {error}", file=sys.stderr)
        return error.exit_code
    return 0


if __name__ == "__main__":
    sys.exit(main())
