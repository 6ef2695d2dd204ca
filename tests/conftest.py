import contextlib
import functools
import gc
import importlib.metadata
import os
import runpy
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

# Most of the tests' time is compilation, which workers and subprocesses share through this.
COMPILED = Path(__file__).parent.parent / ".pytest_cache" / "compiled"
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(COMPILED))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
# PyTorch's idle threads would otherwise spin on the cores that the other workers need.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

# Most programs here run once, on a few rows, so optimisers and threads cost more than they save.
# The stages of a run keep their own level of optimisation, as they do for a user.
FOR_SMALL_WORK = {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1", "OMP_NUM_THREADS": "1"}
if importlib.metadata.version("jaxlib").startswith("0.10."):  # XLA aborts on an unknown flag.
    FOR_SMALL_WORK["XLA_FLAGS"] = (
        "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
    )
for name, value in FOR_SMALL_WORK.items():
    os.environ.setdefault(name, value)

# Marked `optimised` as a whole: they compute for long, or show the figures that a user gets.
OPTIMISED_FILES = (
    "tests/routing/test_pick_and_place.py",
    "tests/scaling/test_accelerator_script.py",
    "tests/scaling/test_h100.py",
    "tests/stats/test_calibration.py",
    "tests/stats/test_sequences.py",
    "tests/studies/test_policy_routing.py",
    "tests/test_how_tos.py",
)
# A worker takes a file at a time, so a long one that came last would leave the others idle.
LONGEST_FILES = (
    "tests/test_docs.py",
    "tests/test_how_tos.py",
    "tests/control/test_mpc.py",
    "tests/toysim/test_arcade.py",
    "tests/training/test_reference.py",
)

import jax  # noqa: E402

jax.config.update("jax_numpy_rank_promotion", "raise")
# Tracing makes millions of lasting objects, which the collector would search over and over.
gc.set_threshold(20_000, 20, 100)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.nodeid.startswith(LONGEST_FILES))
    for item in items:
        if item.nodeid.startswith(OPTIMISED_FILES):
            item.add_marker("optimised")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Optimises what a test marked `optimised` compiles, and its processes get none of our flags.

    This is no fixture, since it must also hold while those of a wider scope are set up.
    """
    if not item.get_closest_marker("optimised"):
        return (yield)
    option = "jax_disable_most_optimizations"
    with pytest.MonkeyPatch.context() as patch, contextlib.ExitStack() as stack:
        jax.devices()  # XLA reads its flags once, so it must start before they are gone.
        for name, _ in FOR_SMALL_WORK.items() & os.environ.items():
            patch.delenv(name)
        stack.callback(jax.config.update, option, jax.config.read(option))
        jax.config.update(option, False)
        return (yield)


@pytest.fixture(autouse=True)
def _own_prediction_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("WAMPROBE_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(autouse=True, scope="module")
def _room_for_compiled_programs():
    """Each program keeps its own memory maps, and XLA crashes at Linux's limit of 65,530."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 25_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture(scope="session")
def shared_traces(tmp_path_factory):
    """A variable for a command's process, which spares it what an earlier one traced."""
    return {"WAMPROBE_TRACES": str(tmp_path_factory.mktemp("traces"))}


@pytest.fixture(scope="session")
def episodic():
    """The module tests/episodic.py."""
    return SimpleNamespace(**runpy.run_path(str(Path(__file__).parent / "episodic.py")))


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs the command in this process, from an empty folder: (exit code, stdout, stderr)."""
    from wamprobe_jax.cli.main import invoke

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            invoke([str(argument) for argument in arguments])
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.fixture(scope="module")
def page_faults():
    """Opens a page in Chromium, wide and narrow, and lists what is wrong with it.

    The browser starts at the first call, so a machine without one runs a test up to that call.
    """
    script = (Path(__file__).parent / "reporting" / "page_faults.js").read_text(encoding="utf-8")
    quiet = ["gpu", "quic", "background-networking", "component-update", "sync"]
    flags = ["--no-first-run", *(f"--disable-{feature}" for feature in quiet)]

    @functools.cache
    def browser():
        playwright = pytest.importorskip("playwright.sync_api")
        chromium = shutil.which("chromium") or pytest.skip("No chromium is on PATH.")
        driver = stack.enter_context(playwright.sync_playwright())
        return stack.enter_context(driver.chromium.launch(executable_path=chromium, args=flags))

    def check(path):
        address, faults = Path(path).resolve().as_uri(), []

        def requested(request):
            if request.url != address and not request.url.startswith("data:"):
                faults.append(f"request: {request.url}")

        with browser().new_page(offline=True) as page:
            page.on("console", lambda message: faults.append(f"console: {message.text}"))
            page.on("pageerror", lambda error: faults.append(f"console: {error}"))
            page.on("request", requested)
            page.goto(address)
            for width in (1400, 380):
                page.set_viewport_size({"width": width, "height": 800})
                faults += (f"{fault} (at {width})" for fault in page.evaluate(script))
        return faults

    with contextlib.ExitStack() as stack:
        yield check
