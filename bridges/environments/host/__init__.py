"""Gymnasium environments on worker processes. dm_control enters as one of them.

`simulator`, `options`, `policy`, `stored` and `shipping` run in the caller. The rest runs in
`worker`, which needs only NumPy and Gymnasium.
"""
