"""The analysis of files within one process, and a record of what each result rests on."""

import gc
import hashlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from attnlint.batch.task import Notes, Task
from attnlint.findings import FileError
from attnlint.project.limits import with_deep_stack
from attnlint.project.modules import Project, Projects, Question

_MOST_BYTES_HELD = 220 * 2**20
_BYTES_PER_OBJECT = 130

Answer = bytes | str | frozenset[str] | tuple[Any, ...] | None
Answers = dict[Question, Answer]
"""All that the analysis asked about a project's files, and what it was told."""


class Job(NamedTuple):
    paths: Sequence[Path]
    """Files of one project."""
    notes: Notes | None
    """The project's survey, if it is known."""
    is_for_cache: bool = False
    """If not, the only answers wanted are the digests of the files that items edit."""


class Survey(NamedTuple):
    notes: Notes
    answers: Answers


class Result(NamedTuple):
    items: list[Any]
    errors: list[FileError]
    answers: Answers


class Report(NamedTuple):
    results: list[Result | None]
    """One for each file of a job. None if there is nothing to report or to store."""
    survey: Survey | None = None
    """The survey on which the results rest, unless the job brought it."""


def digest(data: bytes | None) -> bytes | None:
    return None if data is None else hashlib.sha256(data).digest()[:16]


def answer(project: Project, question: Question) -> Answer:
    """The project's answer, in a form that is small and compares by value."""
    method, *arguments = question
    if method == "outline":
        return digest(project.contents(*arguments))
    if method == "find_module":
        module = project.find_module(*arguments)
        return str(module) if module else None
    if method == "note":
        return project.settled_note(*arguments)
    return frozenset(map(str, getattr(project, method)(*arguments)))


def survey_of(task: Task[Any], project: Project) -> Survey | None:
    """None if it fails. Each file's analysis then meets the failure itself, and reports it."""
    try:
        with project.recording() as asked:
            found = with_deep_stack(task.surveyor, project)
    except Exception:
        return None
    notes = {str(path): note for path, note in found.items()}
    return Survey(notes, {question: answer(project, question) for question in asked})


def _bytes_held(project: Project) -> int:
    """An estimate: the objects made since the last collection, and two copies of each text."""
    return _BYTES_PER_OBJECT * gc.get_count()[0] + 2 * project.bytes_outlined


def in_this_process(
    task: Task[Any], projects: Projects, jobs: Iterable[Job]
) -> Iterator[tuple[Job, Report]]:
    analyst = Analyst(task, projects)
    for job in jobs:
        yield job, analyst.report(job)


class Analyst:
    """Keeps one project in memory at a time, and only so much of it."""

    def __init__(self, task: Task[Any], projects: Projects) -> None:
        self._task = task
        self._projects = projects
        self._project: Project | None = None
        self._notes: Notes | None = None
        self._survey: Survey | None = None
        self._answers: Answers = {}

    def report(self, job: Job) -> Report:
        project = self._enter(job)
        results = with_deep_stack(lambda: [self._result(project, p, job) for p in job.paths])
        return Report(results, self._survey if job.is_for_cache else None)

    def _enter(self, job: Job) -> Project:
        last = self._project
        if last and last.root != self._projects.workspace.project_root(job.paths[0]):
            self._projects.discard(last.root)
        project = self._project = self._projects.of(job.paths[0])
        if last is not project:
            self._notes, self._survey = job.notes, None
            if last:
                self._forget(last)
        return project

    def _forget(self, project: Project) -> None:
        project.release()
        self._answers.clear()
        if _bytes_held(project) > _MOST_BYTES_HELD / 2:
            gc.collect(0)  # the collector is off, so all that was made since last time is young

    def _result(self, project: Project, path: Path, job: Job) -> Result | None:
        try:
            if not self._needs_analysis(project, path):
                return None
        except FileError as error:
            return Result([], [error], {})
        if _bytes_held(project) > _MOST_BYTES_HELD:
            self._forget(project)
        with project.recording() as asked:
            try:
                items, errors = self._task.analyse(project, path)
            except FileError as error:
                items, errors = [], [error]
            except Exception as error:
                cause = f"internal error: {type(error).__name__}: {error}"
                items, errors = [], [FileError(path, cause)]
        project.finish_file()
        asked.add(("outline", path))
        if not job.is_for_cache:
            asked &= {("outline", file) for item in items for file in self._task.edited_files(item)}
        for question in asked.difference(self._answers):
            self._answers[question] = answer(project, question)
        if not (items or errors or asked):
            return None
        return Result(items, errors, {question: self._answers[question] for question in asked})

    def _needs_analysis(self, project: Project, path: Path) -> bool:
        code = project.code(path)
        if not self._task.may_concern(code):
            return False
        if self._notes is None:
            self._survey = survey_of(self._task, project)
            if self._survey is None:
                return True
            self._notes = self._survey.notes
        project.settle(self._task.surveyor, self._notes)
        return str(path) in self._notes or self._task.concerns(code)
