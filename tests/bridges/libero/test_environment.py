"""Finding and installing LIBERO, and what a user is told when it is missing or dies."""

import sys
import tomllib
from pathlib import Path

import pytest

from wamprobe_jax.bridges.libero import environment, install, worker
from wamprobe_jax.bridges.libero.processes import Workers
from wamprobe_jax.bridges.libero.tasks import TASKS
from wamprobe_jax.core.errors import InputError, MissingExtraError, WamprobeError

pytestmark = pytest.mark.usefixtures("no_libero")
SCENE = TASKS["push-plate"].scene


@pytest.fixture
def assets(tmp_path):
    for name in environment.ASSET_FOLDERS:
        (tmp_path / "assets" / name).mkdir(parents=True)
    return tmp_path / "assets"


def test_without_libero_the_message_gives_the_command():
    with pytest.raises(MissingExtraError, match=environment.INSTALL_COMMAND):
        Workers()


def test_the_option_beats_the_variable_which_beats_the_default(monkeypatch, executable):
    default = environment.python_in(environment.default_folder())
    default.parent.mkdir(parents=True)
    default.symlink_to(sys.executable)
    assert environment.find_python() == default
    monkeypatch.setenv(environment.PYTHON_VARIABLE, str(executable("")))
    assert environment.find_python() == executable("")
    assert environment.find_python(default) == default


def test_a_wrong_python_is_named(tmp_path):
    with pytest.raises(InputError, match=r"no Python at .*nowhere"):
        Workers(tmp_path / "nowhere")


def test_an_incomplete_assets_folder_says_what_it_lacks(assets):
    (assets / "scenes").rmdir()
    with pytest.raises(InputError, match=r"it lacks scenes\. Set the option assets_path"):
        Workers(sys.executable, assets)


def test_a_python_without_libero_says_so():
    with pytest.raises(WamprobeError, match=r"has no module libero.*libero\.install"):
        Workers(sys.executable).call(SCENE, "describe")


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ("sys.exit(3)", r"status 3\. To set its environment up"),
        ("os.kill(os.getpid(), 9)", r"status -9\. If memory ran out"),
    ],
)
def test_a_dead_worker_is_reported_with_its_last_words(executable, ending, message):
    workers = Workers(executable(f"import os, sys; print('farewell', file=sys.stderr); {ending}"))
    for _ in range(2):
        with pytest.raises(WamprobeError, match=f"(?s){message}.*farewell"):
            workers.call(SCENE, "describe")


@pytest.fixture
def fake_libero(tmp_path, monkeypatch):
    """A package named libero, whose download gives `downloaded` and whose `envs` runs `source`."""

    def make(downloaded, source=""):
        package = tmp_path / "site" / "libero" / "libero"
        package.mkdir(parents=True)
        (package / "__init__.py").write_text(f"get_assets_path = lambda: {str(downloaded)!r}")
        (package / "envs.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path / "site")

    yield make
    for name in ("libero", "libero.libero", "libero.libero.envs"):
        sys.modules.pop(name, None)


def test_with_no_folder_libero_uses_its_download(fake_libero, assets):
    fake_libero(assets)
    worker.import_libero(None)
    assert sys.modules["libero.libero"]._assets_path_cache == str(assets)


def test_a_failed_download_points_to_the_folder_setting(fake_libero, tmp_path):
    fake_libero(tmp_path / "never-downloaded")
    with pytest.raises(InputError, match=environment.ASSETS_VARIABLE):
        worker.import_libero(None)


def test_a_missing_opengl_library_names_the_packages(fake_libero, assets):
    fake_libero(assets, "raise ImportError('libGL.so.1: cannot open shared object file')")
    with pytest.raises(WamprobeError, match="apt-get install libosmesa6"):
        worker.import_libero(None)


def test_the_installer_pins_what_the_extra_pins():
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    pinned = [name for name in install.REQUIREMENTS if "==" in name]
    assert pinned == project["optional-dependencies"]["libero"]


def test_the_installer_does_its_work_once(monkeypatch, tmp_path, capsys):
    python, commands = environment.python_in(tmp_path / "env"), []

    def run(*command):
        commands.append(command)
        python.parent.mkdir(parents=True, exist_ok=True)
        python.touch()

    monkeypatch.setattr(install, "_run", run)
    assert [install.main([str(tmp_path / "env"), "--no-check"]) for _ in range(2)] == [0, 0]
    assert [command[2] for command in commands] == ["venv", "pip", "pip"]
    assert f"{environment.PYTHON_VARIABLE} to {python}" in capsys.readouterr().out


def test_the_installer_leaves_other_files_alone(tmp_path, capsys):
    (tmp_path / "thesis.tex").touch()
    assert install.main([str(tmp_path)]) == 2
    assert "holds other files" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_the_installer_refuses_physics_that_differ_from_the_pilot(monkeypatch, fake_python, capsys):
    monkeypatch.setattr(install, "install_packages", lambda folder: fake_python)
    monkeypatch.setattr("wamprobe_jax.bridges.libero.pilot.TOLERANCE", 0.01)
    assert install.main([]) == 0
    monkeypatch.setattr("wamprobe_jax.bridges.libero.pilot.TOLERANCE", 0.001)
    assert install.main([]) == 2
    assert "separation is 0.0480000 m where 0.0395949 m" in capsys.readouterr().err
