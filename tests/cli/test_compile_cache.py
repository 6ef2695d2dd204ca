import os
import subprocess
import sys

PROGRAM = """
import jax, numpy
from wamprobe_jax.cli.compile_cache import drop_unreadable_entries

drop_unreadable_entries()
jax.monitoring.register_event_listener(lambda name: name.endswith("cache_hits") and print("hit"))

@jax.jit
def double(x):
    return 2 * x

print(double(numpy.float32(4)))
"""


def test_a_cut_entry_is_replaced_by_the_run_that_meets_it(tmp_path):
    def run():
        variables = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(tmp_path)}
        command = [sys.executable, "-c", PROGRAM]
        done = subprocess.run(command, env=variables, capture_output=True, text=True, check=True)
        assert "Error reading" not in done.stderr
        return done.stdout.split()

    assert run() == ["8.0"]
    (entry,) = tmp_path.glob("jit_double-*-cache")
    entry.write_bytes(entry.read_bytes()[:100])
    assert run() == ["8.0"]
    assert run() == ["hit", "8.0"]
