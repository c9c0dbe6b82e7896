"""Each file's way through the cache and the text filter to the analysis, here or in a worker."""

from __future__ import annotations

import gc
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Generic

from attnlint.batch.task import Item, Task
from attnlint.findings import FileError
from attnlint.project.search import code_bytes
from attnlint.project.workspace import Workspace

if TYPE_CHECKING:
    from attnlint.batch.analyst import Answer, Answers, Job, Report
    from attnlint.batch.cache import Cache
    from attnlint.batch.record import Record
    from attnlint.project.modules import Project, Projects

# Filtering this many files is quicker than listing their project and opening its cache.
_FEW_FILES = 100
_FILES_THAT_PAY_FOR_A_WORKER = 8
_MOST_WORKERS = 8
_FILES_PER_JOB = 128


def run(
    task: Task[Item],
    workspace: Workspace,
    paths: Sequence[Path],
    on_file: Callable[[], None] | None = None,
    cache: Cache | None = None,
    workers: int | None = None,
) -> tuple[list[Item], list[FileError]]:
    """The items and errors of all files, in the order of `paths`.

    `workers` is a number of processes; by default, as many as pay. It never changes a result.
    """
    # Syntax trees are millions of objects that stay alive, and collecting would only scan them.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        batch = _Batch(task, workspace, on_file or (lambda: None), cache)
        batch.run(paths, workers)
    finally:
        if was_collecting:
            gc.enable()
    outcomes = [batch.outcomes[name] for name in map(str, paths) if name in batch.outcomes]
    return (
        [item for items, _ in outcomes for item in items],
        [error for _, errors in outcomes for error in errors],
    )


class _Batch(Generic[Item]):
    def __init__(
        self,
        task: Task[Item],
        workspace: Workspace,
        on_file: Callable[[], None],
        cache: Cache | None,
    ) -> None:
        self._task = task
        self._workspace = workspace
        self._on_file = on_file
        self._cache = cache
        self._records: dict[Path, Record] = {}
        self.outcomes: dict[str, tuple[list[Item], list[FileError]]] = {}

    def run(self, paths: Sequence[Path], workers: int | None) -> None:
        if len(paths) <= _FEW_FILES and not (paths := list(filter(self._may_concern, paths))):
            return
        for job, report in self._reports(paths, workers):
            if record := self._records.get(job.paths[0]):
                record.add(job.paths, report)
            for path, result in zip(job.paths, report.results, strict=True):
                items, errors, answers = result or ([], [], {})
                self._finish(path, items, errors, partial(_digest_among, answers))
        if self._cache:
            self._cache.save(self._workspace)

    def _may_concern(self, path: Path) -> bool:
        """A file that does not is finished."""
        try:
            if self._task.may_concern(code_bytes(self._workspace, path)):
                return True
        except FileError as error:
            self.outcomes[str(path)] = [], [error]
        self._on_file()
        return False

    def _uncached(self, projects: Projects, paths: Sequence[Path]) -> Iterator[Job]:
        """Finish the files that the cache knows, and yield the rest of each project."""
        from attnlint.batch.analyst import Job

        by_project: dict[Project, list[Path]] = {}
        for path in paths:
            by_project.setdefault(projects.of(path), []).append(path)
        for project, files in by_project.items():
            if not self._cache or project.around:
                yield Job(files, None)
                continue
            record = self._cache.record(project, self._task)
            remaining = []
            for path in files:
                if (items := record.items(path)) is None:
                    remaining.append(path)
                    self._records[path] = record
                else:
                    self._finish(path, items, [], record.digest)
            if remaining:
                yield Job(remaining, record.notes, is_for_cache=True)

    def _reports(self, paths: Sequence[Path], workers: int | None) -> Iterator[tuple[Job, Report]]:
        from attnlint.project.modules import Projects

        projects = Projects(self._workspace)
        # The largest project comes first, so that no worker is left with it at the end.
        work = sorted(self._uncached(projects, paths), key=lambda job: -len(job.paths))
        total = sum(len(job.paths) for job in work)
        if workers is None:
            workers = self._workers_that_pay(path for job in work for path in job.paths)
        # Each worker that takes part of a project reads and surveys it, so only large ones split.
        share = total // max(workers, 1) + 1
        jobs = []
        for whole in work:
            size = share if len(whole.paths) <= share else min(share, _FILES_PER_JOB)
            starts = range(0, len(whole.paths), size)
            jobs += [whole._replace(paths=whole.paths[start : start + size]) for start in starts]
        if jobs and workers > 1:
            from attnlint.batch.workers import in_workers

            return in_workers(self._task, self._workspace, jobs, workers)
        from attnlint.batch.analyst import in_this_process

        return in_this_process(self._task, projects, jobs)

    def _workers_that_pay(self, paths: Iterable[Path]) -> int:
        most = min(_usable_cores(), _MOST_WORKERS)
        busy = islice(filter(self._concerns, paths), most * _FILES_THAT_PAY_FOR_A_WORKER)
        return len(list(busy)) // _FILES_THAT_PAY_FOR_A_WORKER

    def _concerns(self, path: Path) -> bool:
        try:
            return self._task.concerns(code_bytes(self._workspace, path))
        except FileError:
            return False

    def _finish(
        self,
        path: Path,
        items: list[Item],
        errors: list[FileError],
        digest_of: Callable[[Path], Answer],
    ) -> None:
        if items or errors:
            edited = {file for item in items for file in self._task.edited_files(item)}
            if changed := [file for file in edited if not self._holds(file, digest_of(file))]:
                cause = "was changed while it was being checked; run attnlint again"
                items, errors = [], errors + [FileError(file, cause) for file in sorted(changed)]
            self.outcomes[str(path)] = items, errors
        self._on_file()

    def _holds(self, path: Path, expected: Answer) -> bool:
        """Whether the workspace, which keeps the bytes that fixes edit, has those analysed."""
        from attnlint.batch.analyst import digest

        try:
            return digest(self._workspace.source(path).data) == expected
        except FileError:
            return False


def _digest_among(answers: Answers, path: Path) -> Answer:
    return answers.get(("outline", path))


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
