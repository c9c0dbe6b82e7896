"""Timing commands, and printing each beside its peer."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

_SECONDS_OF_REPEATS = 6
_FEWEST_REPEATS = 3
_MOST_REPEATS = 20
_MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024


class Timing(NamedTuple):
    wall: float
    cpu: float
    megabytes: float
    """The peak of the largest single process."""


def once(command: Sequence[object], cwd: Path) -> Timing:
    """Exit status 1 means findings. A higher one, or a traceback, would make the time a lie."""
    with tempfile.TemporaryFile() as errors:
        start = time.perf_counter()
        arguments = list(map(str, command))
        process = subprocess.Popen(arguments, cwd=cwd, stdout=subprocess.DEVNULL, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        errors.seek(0)
        printed = errors.read().decode(errors="replace")
    if process.returncode not in (0, 1) or "Traceback (most" in printed:
        raise SystemExit(f"{' '.join(arguments)} exited {process.returncode}:\n{printed[-2000:]}")
    return Timing(wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * _MAXRSS_UNIT / 2**20)


def best(
    command: Sequence[object], cwd: Path, before_each: Callable[[], object] = lambda: None
) -> Timing:
    """The fastest of a few runs, or of as many as start within a few seconds."""
    timings: list[Timing] = []
    deadline = time.monotonic() + _SECONDS_OF_REPEATS
    while len(timings) < (_MOST_REPEATS if time.monotonic() < deadline else _FEWEST_REPEATS):
        before_each()
        timings.append(once(command, cwd))
    return min(timings)


def print_heading() -> None:
    print("| case | wall | CPU | peak | peer | its wall | ratio | must | goal | reached |")
    print("|---|--:|--:|--:|---|--:|--:|--:|--:|---|", flush=True)


def print_row(
    case: str,
    ours: Timing,
    peer_name: str,
    peer: Timing,
    must: float | None = None,
    goal: float | None = None,
) -> None:
    """`must` and `goal` are the highest ratios of our wall time to the peer's."""
    ratio = ours.wall / peer.wall
    reached = "" if must is None else "must" if ratio <= must else "**no**"
    cells = [
        case,
        f"{ours.wall:.3g} s",
        f"{ours.cpu:.3g} s",
        f"{ours.megabytes:.0f} MB",
        peer_name,
        f"{peer.wall:.3g} s",
        *map(_ratio, (ratio, must, goal)),
        "goal" if goal is not None and ratio <= goal else reached,
    ]
    print(f"| {' | '.join(cells)} |", flush=True)


def _ratio(value: float | None) -> str:
    if value is None:
        return ""
    return f"1/{1 / value:.0f}" if value < 0.1 else f"{round(value, 2):g}x"
