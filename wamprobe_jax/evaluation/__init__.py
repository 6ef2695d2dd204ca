"""The one evaluator: from a benchmark and models to per-context scores and their summary."""
