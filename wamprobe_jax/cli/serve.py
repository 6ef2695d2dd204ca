"""`wamprobe-jax serve`"""

from pathlib import Path
from typing import Annotated

import typer

from wamprobe_jax.bridges.remote import DEFAULT_HOST, DEFAULT_MEGABYTES, DEFAULT_PORT


def serve(
    model: Annotated[
        str, typer.Option(help="A name, a YAML file, a checkpoint folder or file.py:object.")
    ],
    host: Annotated[
        str, typer.Option(help="Any but a loopback address needs a token.")
    ] = DEFAULT_HOST,
    port: Annotated[int, typer.Option(help="0 picks a free one.")] = DEFAULT_PORT,
    token_path: Annotated[
        Path | None, typer.Option(help="A file with the token. Default: WAMPROBE_TOKEN.")
    ] = None,
    max_megabytes: Annotated[int, typer.Option(help="For one request.")] = DEFAULT_MEGABYTES,
) -> None:
    """Host a model over HTTP, for `run --model URL` in another process or on another machine."""
    from wamprobe_jax.bridges.remote import hosted, server

    def load() -> hosted.Hosted:
        from wamprobe_jax.evaluation.loading import load_entry

        loaded = load_entry(model)
        return hosted.Hosted(
            loaded.model,
            capabilities=loaded.capabilities,
            **loaded.config.model_dump(include={"source", "options", "sampling"}),
        )

    server.serve(load, host=host, port=port, token_path=token_path, max_megabytes=max_megabytes)
