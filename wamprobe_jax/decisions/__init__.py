"""Decision suites: contexts along good episodes, with the value of each candidate worked out."""

PROGRESS_PHASES = {f"progress {low}-{low + 25}%": low + 12.5 for low in range(0, 100, 25)}
"""A decision suite's phases, and their middles: how much of its episode lies before a context."""
