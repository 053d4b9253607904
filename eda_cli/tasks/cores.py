"""Sharing the CPU among independent pieces of work. Small networks gain more from that than from threads within one."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

from eda_cli.networks.repeatable import using_threads

MOST_WORKERS = 8  # each takes memory, and all share one interpreter
TURNS = 2  # the fewest pieces for each worker, so that cores do not wait long for the last one

Piece = TypeVar("Piece")
Result = TypeVar("Result")


def workers_for(pieces: int, threads: int, most: int = MOST_WORKERS) -> int:
    """How many workers get an equal share of the threads."""
    wanted = max(min(pieces // TURNS, most, MOST_WORKERS), 1)
    return threads // math.ceil(threads / wanted)


def side_by_side(work: Callable[[Piece], Result], pieces: Sequence[Piece]) -> Iterator[Result]:
    """`map`, with the caller's threads shared among the pieces."""
    threads = torch.get_num_threads()
    workers = workers_for(len(pieces), threads)
    if workers == 1:
        yield from map(work, pieces)
        return

    def work_on_share(piece: Piece) -> Result:
        with using_threads(threads // workers):
            return work(piece)

    with using_threads(threads), ThreadPoolExecutor(workers) as pool:  # a worker's count is also torch's default
        yield from pool.map(work_on_share, pieces)
