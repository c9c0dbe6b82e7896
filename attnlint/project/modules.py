"""The files around one file. The analysis asks every question about other files here."""

import re
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

from attnlint.findings import FileError
from attnlint.project.imports import Imports
from attnlint.project.outline import Outline
from attnlint.project.search import Search
from attnlint.project.source import Source
from attnlint.project.workspace import Workspace

Question = tuple[Any, ...]
"""The name of a method of `Project`, and its arguments."""

Surveyor = Callable[["Project"], Mapping[Path, tuple[Any, ...]]]
"""Looks at a whole project, and returns notes on some files, made of strings and numbers."""

Recall = Callable[[Question], frozenset[str] | None]
"""The files that a search is known to find, if it is."""

_Value = TypeVar("_Value")


class Project:
    def __init__(
        self,
        workspace: Workspace,
        root: Path,
        files: Sequence[Path],
        around: "Project | None" = None,
    ) -> None:
        """`around` is for files that are no part of a project: they see it, but not it them."""
        self.workspace = workspace
        self.root = root
        self.around = around
        self.files: Sequence[Path] = [*around.files, *files] if around else files
        self.bytes_outlined = 0
        self._search = Search(workspace, files)
        self._found: dict[Question, Sequence[Path]] = {}
        self._recall: Recall = lambda _: None
        self._sources: dict[Path, Source | FileError] = {}
        self._outlines: dict[Path, Outline] = {}
        self._remembered: dict[Hashable, tuple[Any, set[Question]]] = {}
        self._passing: dict[Hashable, tuple[Any, set[Question]]] = {}
        self._releases: list[Callable[[], None]] = []
        self._asked: set[Question] = set()
        self._surveyor: Surveyor | None = None
        self._notes: Mapping[str, tuple[Any, ...]] = {}

    def outline(self, path: Path) -> Outline:
        """Raises FileError if the file cannot be read or is too long."""
        self._asked.add(("outline", path))
        if path not in self._outlines:
            source = self._source(path)
            if isinstance(source, FileError):
                raise source.with_traceback(None)
            self._outlines[path] = Outline(source)
            self.bytes_outlined += len(source.data)
        return self._outlines[path]

    def find_module(self, importer: Path, name: str, level: int = 0) -> Path | None:
        """A module's file, a package's `__init__.py`, or the folder of a namespace package.

        `level` counts the leading dots of a relative import. None if it is outside the project.
        """
        self._asked.add(("find_module", importer, name, level))
        return self._imports.find(importer, name, level)

    def files_mentioning(self, word: str) -> Sequence[Path]:
        """The sorted files that hold this whole identifier, be it in a comment or a string."""
        return self._searched("files_mentioning", word)

    def files_borrowing(self, name: str) -> Sequence[Path]:
        """Those of `files_mentioning` that may mean another file's definition by the name."""
        return self._searched("files_borrowing", name)

    def files_matching(self, pattern: re.Pattern[bytes], word: str = "") -> Sequence[Path]:
        """The sorted files whose bytes match. For a notebook, these are the bytes of its code.

        `word` is a whole identifier that every match holds. It makes the search quicker.
        """
        return self._searched("files_matching", pattern, word)

    def remember(
        self,
        key: Hashable,
        compute: Callable[[], _Value],
        release: Callable[[_Value], None] | None = None,
    ) -> _Value:
        """Compute a value once. Whoever gets it later depends on the same files.

        One that is large and seldom serves another file comes with a `release`, for `finish_file`.
        """
        kept = self._passing if release else self._remembered
        if key not in kept:
            with self.recording() as asked:
                kept[key] = compute(), asked
            if release:
                self._releases.append(partial(release, kept[key][0]))
        value: _Value
        value, asked = kept[key]
        self._asked |= asked
        return value

    def note(self, surveyor: Surveyor, path: Path) -> tuple[Any, ...]:
        """What a survey of the whole project says of one file: empty if nothing."""
        if surveyor is not self._surveyor:
            return self.remember(surveyor, lambda: surveyor(self)).get(path, ())
        self._asked.add(("note", path))
        return self.settled_note(path)

    # The rest serves the batch runner. The analysis must not use it, as it records no question.

    def settle(self, surveyor: Surveyor, notes: Mapping[str, tuple[Any, ...]]) -> None:
        """Supply a survey's result. Its readers then depend on their notes, not on all it read."""
        self._surveyor, self._notes = surveyor, notes

    def remind(self, recall: Recall) -> None:
        """Supply the searches of an earlier run that still hold, to spare reading every file."""
        self._recall = recall

    def settled_note(self, path: Path) -> tuple[Any, ...]:
        return self._notes.get(str(path), ())

    def code(self, path: Path) -> bytes:
        """The bytes that searches look at. Raises FileError."""
        return self._search.code(path)

    @contextmanager
    def recording(self) -> Iterator[set[Question]]:
        """Collect the questions asked meanwhile: all that a result can depend on."""
        outer, self._asked = self._asked, set()
        try:
            yield self._asked
        finally:
            outer |= self._asked
            self._asked = outer

    def contents(self, path: Path) -> bytes | None:
        """The bytes behind a file's outline. None if it cannot be read."""
        source = self._source(path)
        return None if isinstance(source, FileError) else source.data

    def finish_file(self) -> None:
        """Release and drop what was remembered for one file only."""
        self._passing.clear()
        while self._releases:
            self._releases.pop()()

    def release(self) -> None:
        """`forget`, where nobody holds an outline or a definition any more."""
        self.finish_file()
        for outline in self._outlines.values():
            outline.release()
        self.forget()

    def forget(self) -> None:
        """Let go of the outlines and all that was worked out from them, to bound memory."""
        for kept in (self._sources, self._outlines, self._remembered, self._passing, self._asked):
            kept.clear()
        self._releases.clear()
        self.bytes_outlined = 0

    def _source(self, path: Path) -> Source | FileError:
        if path not in self._sources:
            try:
                self._sources[path] = Source(path, self._search.data(path))
            except FileError as error:
                self._sources[path] = error
        return self._sources[path]

    def _searched(self, method: str, *arguments: object) -> Sequence[Path]:
        question = method, *arguments
        self._asked.add(question)
        if question not in self._found:
            names = self._recall(question)
            if names is not None:
                found = [self._files_named[name] for name in sorted(names)]
            else:
                found = getattr(self._search, method)(*arguments)
            if self.around:
                found = sorted([*self.around._searched(method, *arguments), *found], key=str)
            self._found[question] = found
        return self._found[question]

    @cached_property
    def _files_named(self) -> dict[str, Path]:
        return {str(path): path for path in self.files}

    @cached_property
    def _imports(self) -> Imports:
        return Imports(self.root, self.files, self.workspace.read)


class Projects:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self._listed: dict[int, tuple[Project, frozenset[str]]] = {}
        self._unlisted: dict[Path, Project] = {}

    def discard(self, root: Path) -> None:
        """Let go of the projects with this root, and of the files that they have read."""
        name = str(root)  # compares faster
        self._listed = {
            key: pair for key, pair in self._listed.items() if str(pair[0].root) != name
        }
        self._unlisted = {path: p for path, p in self._unlisted.items() if p.root != root}

    def of(self, path: Path) -> Project:
        """The project of a file. An ignored file sees the others, but they do not see it."""
        files = self.workspace.project_files(path)
        if id(files) not in self._listed:
            project = Project(self.workspace, self.workspace.project_root(path), files)
            self._listed[id(files)] = project, frozenset(map(str, files))
        project, members = self._listed[id(files)]
        if str(path) in members:
            return project
        if path not in self._unlisted:
            self._unlisted[path] = Project(self.workspace, project.root, [path], project)
        return self._unlisted[path]
