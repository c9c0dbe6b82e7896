"""Worker processes. The death of one costs the result of one file at most."""

import gc
import multiprocessing
import os
import signal
import threading
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from typing import Any

from attnlint.batch.analyst import Analyst, Job, Report, Result, in_this_process
from attnlint.batch.task import Task
from attnlint.findings import FileError
from attnlint.project.modules import Projects
from attnlint.project.workspace import Workspace

_analyst: Analyst


def in_workers(
    task: Task[Any], workspace: Workspace, jobs: Sequence[Job], count: int
) -> Iterator[tuple[Job, Report]]:
    """The reports in the order in which they are ready."""
    task.load()  # once for all workers, if they are forked
    lost = yield from _in_pool(task, workspace, jobs, count)
    # One death breaks the whole pool. A lone worker goes in order, so its first loss is the cause.
    files = [job._replace(paths=[path]) for job in lost for path in job.paths]
    while files := (yield from _in_pool(task, workspace, files, 1)):
        job = files.pop(0)
        cause = "internal error: the process that analysed it died, perhaps for lack of memory"
        yield job, Report([Result([], [FileError(job.paths[0], cause)], {})])


def _in_pool(
    task: Task[Any], workspace: Workspace, jobs: Sequence[Job], count: int
) -> Generator[tuple[Job, Report], None, list[Job]]:
    """Yield reports, and return the jobs that were lost."""
    if not jobs:
        return []
    pending = dict(enumerate(jobs))
    pool = None
    try:
        pool = ProcessPoolExecutor(count, initializer=_start, initargs=(task, workspace))
        futures = {}
        try:
            for index, job in pending.items():
                futures[pool.submit(_report, job)] = index
        except BrokenProcessPool:
            pass  # the jobs before may still have results
        for future in as_completed(futures):
            if not isinstance(future.exception(), BrokenProcessPool):
                yield pending.pop(futures.pop(future)), future.result()
    except (OSError, NotImplementedError):  # a sandbox may allow no processes or no semaphores
        yield from in_this_process(task, Projects(workspace), pending.values())
        return []
    finally:
        if pool:
            pool.shutdown(wait=not pending, cancel_futures=True)
    return list(pending.values())


def _start(task: Task[Any], workspace: Workspace) -> None:
    global _analyst
    gc.disable()
    gc.freeze()
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends a worker without a traceback
    threading.Thread(target=_end_with_parent, daemon=True).start()
    _analyst = Analyst(task, Projects(workspace))


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _report(job: Job) -> Report:
    return _analyst.report(job)
