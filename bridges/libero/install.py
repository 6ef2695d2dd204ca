"""Sets up LIBERO's own environment: `python -m wamprobe_jax.bridges.libero.install`."""

import argparse
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from wamprobe_jax.bridges.libero import environment
from wamprobe_jax.core.errors import InputError, WamprobeError
from wamprobe_jax.core.paths import expanded

# The `libero` extra pins the same versions, which are those of the shipped data.
REQUIREMENTS = ("hf-libero==0.1.6", "mujoco==3.3.7", "msgpack")
TORCH = "torch==2.13.0"


def _run(*command: str | Path) -> None:
    if subprocess.run(command, stdout=2, check=False).returncode:
        raise WamprobeError(
            f"This step failed: {' '.join(map(str, command))}. Mend the cause shown above and run "
            "the command again, which keeps what is already installed."
        )


def install_packages(folder: Path) -> Path:
    """Make a virtual environment with LIBERO in `folder`, unless it is there. Gives its Python."""
    python, record = environment.python_in(folder), folder / "wamprobe-requirements.txt"
    wanted = "\n".join((TORCH, *REQUIREMENTS))
    if python.exists() and record.exists() and record.read_text() == wanted:
        return python
    if not (folder / "pyvenv.cfg").exists() and (folder.is_file() or any(folder.glob("*"))):
        raise InputError(f"{folder} holds other files. Choose a new or empty folder.")
    _run(sys.executable, "-m", "venv", folder)
    for packages in ((TORCH,), REQUIREMENTS):
        _run(python, "-m", "pip", "install", *packages)
    record.write_text(wanted)
    return python


def _check(python: Path, assets: Path | None) -> None:
    """Open a scene, which makes LIBERO download its assets if it has none."""
    from wamprobe_jax.bridges.libero import pilot
    from wamprobe_jax.bridges.libero.processes import Workers

    print("Opening a LIBERO scene. A first download of its assets takes a while.", file=sys.stderr)
    first = pilot.PILOTS[0]
    measured, published = pilot.repeat(Workers(python, assets), first), first.published
    if abs(measured.separation - published.separation) > pilot.TOLERANCE:
        raise WamprobeError(
            f"LIBERO runs, but its effector separation is {measured.separation:.7f} m where "
            f"{published.separation:.7f} m is expected. Install into a new folder."
        )


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(environment.INSTALL_COMMAND, description="Set LIBERO up.")
    default = environment.default_folder()
    parser.add_argument("folder", nargs="?", type=Path, default=default, help=f"default: {default}")
    parser.add_argument("--assets", help="a folder of LIBERO's assets, in place of the download")
    parser.add_argument("--no-check", action="store_true", help="install, and open no scene")
    options = parser.parse_args(arguments)
    folder = expanded(options.folder).absolute()
    try:
        assets = environment.find_assets(options.assets)
        python = install_packages(folder)
        if not options.no_check:
            _check(python, assets)
    except WamprobeError as error:
        print(error, file=sys.stderr)
        return error.exit_code
    print(f"LIBERO is installed in {folder}.")
    if folder != default:
        print(f"To use it, set {environment.PYTHON_VARIABLE} to {python}")
    if options.assets:
        print(f"To use these assets, set {environment.ASSETS_VARIABLE} to {assets}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
