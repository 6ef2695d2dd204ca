"""The one evaluator: from a benchmark and models to per-context scores and their summary.

Read it in this order:

    run.run                    opens the benchmarks and models, and plans a job for each benchmark
    execution.Runner.score     takes one job from its start, or its resumption, to its summary
    evaluator.Evaluator.run    the loop: simulate a chunk, predict it, score it, collect the scores
    scoring.score              one batch on the device: `signals/` feed the metrics' kernels
    summary.benchmark          intervals, comparisons and verdicts, from the collected scores

`predict/` calls a live model, and `saved/` reads predictions from files in its place.
"""
