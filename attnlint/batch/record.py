"""What is known of one project. A result is kept while every answer that it rests on holds.

A record holds a stamp of each file, the answer to each question that the analysis asked about
the files, and each file's result with its questions. When stamps differ, the questions are put to
the changed files again, and the results whose answers changed are dropped. The project's survey is
made anew if its own answers changed, and then only the notes that differ count as changes.
"""

import os
import re
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from attnlint.batch.analyst import Answer, Answers, Report, answer, digest, survey_of
from attnlint.batch.task import Notes, Task
from attnlint.project.modules import Project, Question

# So few files without attention do not earn their folder a cache.
_FILES_QUICKLY_FILTERED = 50

_Stamp = tuple[int, ...] | bytes | None
"""None if the file's metadata cannot vouch for its contents."""
_Entry = tuple[list[Any], tuple[Question, ...]]
_NOTHING: _Entry = ([], ())
"""For a file that needed no analysis. That holds while it has the same stamp and no note."""


def stamps_of(project: Project, settled_ns: int) -> dict[str, _Stamp]:
    """`settled_ns` is the time before which a file's last change must lie to be trusted."""
    stamps: dict[str, _Stamp] = {}
    for name in map(str, project.files):
        try:
            status = os.stat(name)
        except OSError:
            stamps[name] = None
            continue
        modified, changed = status.st_mtime_ns, status.st_ctime_ns
        is_settled = modified < settled_ns and changed < settled_ns
        stamps[name] = (modified, changed, status.st_size, status.st_ino) if is_settled else None
    overlay = project.workspace.overlay
    return stamps | {str(path): digest(overlay[path]) for path in overlay if str(path) in stamps}


class Record:
    """Files are named by strings here, and questions are in their stored form."""

    def __init__(
        self,
        stamps: dict[str, _Stamp],
        answers: Answers,
        entries: dict[str, _Entry],
        notes: Notes | None,
        survey_questions: tuple[Question, ...],
    ) -> None:
        self._stamps = stamps
        self._answers = answers
        self._entries = entries
        self.notes = notes
        self._survey_questions = survey_questions
        self.is_worth_saving = False

    def state(self) -> tuple[object, ...]:
        return self._stamps, self._answers, self._entries, self.notes, self._survey_questions

    def items(self, path: Path) -> list[Any] | None:
        entry = self._entries.get(str(path))
        return None if entry is None else entry[0]

    def digest(self, path: Path) -> Answer:
        return self._answers.get(("outline", str(path)))

    def add(self, paths: Sequence[Path], report: Report) -> None:
        if survey := report.survey:
            if (questions := self._agreed(survey.answers)) is None:
                return
            self.notes, self._survey_questions = survey.notes, questions
        for name, result in zip(map(str, paths), report.results, strict=True):
            if result is None:
                self._entries[name] = _NOTHING
                self.is_worth_saving |= len(self._stamps) > _FILES_QUICKLY_FILTERED
            elif not result.errors and (questions := self._agreed(result.answers)):
                self._entries[name] = result.items, questions
                self.is_worth_saving = True

    def _agreed(self, given: Answers) -> tuple[Question, ...] | None:
        """Take in answers, and return their questions. None if a file changed during this run."""
        answers = {_stored(question): value for question, value in given.items()}
        for question, value in answers.items():
            if self._answers.get(question, value) != value:
                return None
            if question[0] == "outline" and question[1] not in self._stamps:
                return None
        self._answers |= answers
        return tuple(answers)

    def update(self, task: Task[Any], project: Project, stamps: dict[str, _Stamp]) -> None:
        """Drop what no longer holds for files with these stamps."""
        old, self._stamps = self._stamps, stamps
        changed = {name for name, stamp in stamps.items() if not stamp or stamp != old.get(name)}
        touched = changed | (old.keys() - stamps.keys())
        project.remind(partial(_files_found, self._answers))  # stale ones go before it searches
        if not (old and touched):
            return
        stale = set(self._stale(project, changed, touched, old.keys() != stamps.keys()))
        for question in stale:
            del self._answers[question]
        if not stale.isdisjoint(self._survey_questions):
            self._survey_again(task, project)
            touched.update(self._entries if self.notes is None else self.notes)
            stale.update(self._stale_notes())
        self._entries = {
            name: (items, questions)
            for name, (items, questions) in self._entries.items()
            if (stale.isdisjoint(questions) if questions else name not in touched)
        }
        in_use = set(self._survey_questions).union(*(q for _, q in self._entries.values()))
        self._answers = {question: self._answers[question] for question in in_use}
        self.is_worth_saving |= old != stamps

    def _stale(
        self, project: Project, changed: set[str], touched: set[str], is_relisted: bool
    ) -> Iterable[Question]:
        changed_files = Project(project.workspace, project.root, [Path(name) for name in changed])
        for question, given in self._answers.items():
            method, subject = question[:2]
            if isinstance(given, frozenset):
                holds = answer(changed_files, _asked(question)) == given & touched
            elif method == "outline" and subject in touched:
                holds = subject in changed and answer(changed_files, _asked(question)) == given
            elif method == "find_module" and (is_relisted or subject in touched):
                holds = answer(project, _asked(question)) == given
            else:
                continue
            if not holds:
                yield question

    def _survey_again(self, task: Task[Any], project: Project) -> None:
        self.notes, self._survey_questions = None, ()
        survey = survey_of(task, project)
        if survey and (questions := self._agreed(survey.answers)) is not None:
            self.notes, self._survey_questions = survey.notes, questions

    def _stale_notes(self) -> Iterable[Question]:
        for question, given in self._answers.items():
            method, subject = question[:2]
            if method == "note" and (self.notes is None or self.notes.get(subject, ()) != given):
                yield question


def _files_found(answers: Answers, question: Question) -> frozenset[str] | None:
    found = answers.get(_stored(question))
    return found if isinstance(found, frozenset) else None


def _stored(question: Question) -> Question:
    """A question in strings and numbers, which load several times faster than paths."""
    method, subject, *rest = question
    if method == "files_matching":
        return method, subject.pattern, subject.flags, *rest
    return method, str(subject), *rest


def _asked(question: Question) -> Question:
    method, subject, *rest = question
    if method == "files_matching":
        return method, re.compile(subject, rest[0]), *rest[1:]
    return method, subject if method.startswith("files_") else Path(subject), *rest
