"""From per-context scores to intervals, comparisons and verdicts."""
