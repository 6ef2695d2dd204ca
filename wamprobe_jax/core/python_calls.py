"""How a public Python call fails: never by exiting, and with keywords in place of flags."""

import functools
import re
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from wamprobe_jax.core.blame import no_exit
from wamprobe_jax.core.errors import InputError, WamprobeError

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")
_FLAG = re.compile(r"(?<!\S)--([a-z][a-z-]*[a-z])\b")
# The flags of a whole command that a message quotes, or of a model's server, are meant as flags.
_COMMAND = re.compile(r"`[^`]*`|wamprobe-jax [a-z ]+ --.*")
_OF_A_SERVER = ("host", "port", "max-megabytes", "token-path")
_SWITCHES = ("overwrite", "save-predictions", "save-branches", "hide-action", "wilcoxon")
_RENAMED = {"env": "benchmark=", "no-cache": "cache=None"}


def _keyword(flag: str) -> str:
    return _RENAMED.get(flag) or f"{flag.replace('-', '_')}={'True' if flag in _SWITCHES else ''}"


def keywords_for(message: str) -> str:
    """A sentence that gives the keyword of each flag in the message, or nothing.

    >>> keywords_for("Choose another --output, or add --overwrite.")
    'In Python, --output is `output=`, and --overwrite is `overwrite=True`.'
    """
    flags = dict.fromkeys(_FLAG.findall(_COMMAND.sub("", message)))
    pairs = [f"--{flag} is `{_keyword(flag)}`" for flag in flags if flag not in _OF_A_SERVER]
    if len(pairs) > 1:
        pairs[-1] = f"and {pairs[-1]}"
    return f"In Python, {', '.join(pairs)}." if pairs else ""


def python_call(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """Mark a public function, whose errors then give the keyword of each flag that they name.

    A `sys.exit` in a model, a world or a policy is an error too, and does not end the script.
    """

    @functools.wraps(function)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Returned:
        try:
            with no_exit(InputError, "Your code"):
                return function(*arguments, **options)
        except WamprobeError as error:
            error.in_python = keywords_for(error.message)
            raise

    return call
