"""Sets of contexts, as sorted ranges of their positions in a benchmark."""

import math
from collections.abc import Sequence


def within(spans: Sequence[range], start: int, stop: int) -> list[range]:
    """The parts of these spans that lie from `start` up to `stop`.

    >>> within([range(0, 4), range(6, 9)], 3, 7)
    [range(3, 4), range(6, 7)]
    """
    cut = (range(max(span.start, start), min(span.stop, stop)) for span in spans)
    return [span for span in cut if span]


def merged(spans: Sequence[range]) -> list[range]:
    """The same contexts, with adjacent spans joined.

    >>> merged([range(0, 2), range(2, 4), range(5, 6)])
    [range(0, 4), range(5, 6)]
    """
    joined: list[range] = []
    for span in spans:
        if joined and joined[-1].stop == span.start:
            joined[-1] = range(joined[-1].start, span.stop)
        else:
            joined.append(span)
    return joined


def share_of(done: Sequence[range], total: int, host: int, hosts: int) -> list[range]:
    """One host's equal part of what `done` leaves of `total` contexts.

    >>> [share_of([range(2, 5)], 10, host, 2) for host in range(2)]
    [[range(0, 2), range(5, 7)], [range(7, 10)]]
    """
    starts, stops = [0, *(span.stop for span in done)], [*(span.start for span in done), total]
    gaps = list(map(range, starts, stops))
    left = sum(map(len, gaps))
    start, stop = (math.ceil(left * edge / hosts) for edge in (host, host + 1))
    share = []
    for gap in gaps:
        share.append(gap[max(start, 0) : max(stop, 0)])
        start, stop = start - len(gap), stop - len(gap)
    return [span for span in share if span]
