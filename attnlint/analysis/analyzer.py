"""Runs of a project's definitions, and the search for their callers."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from attnlint.analysis.facts import Facts
from attnlint.analysis.interpreter.starts import interpret, meanings
from attnlint.analysis.vocabulary import (
    acting_code,
    attends_by_itself,
    calls_attention,
    own_attributes,
)
from attnlint.findings import FileError
from attnlint.project.modules import Project
from attnlint.project.outline import Definition, Outline
from attnlint.project.search import RENAMED
from attnlint.project.source import Source

MOST_CALLERS = 6
_TEST_FILE = re.compile(r"(?:^|/)(?:tests?/|test_[^/]*$|[^/]*_test\.py$)")
_ALIAS = re.compile(r"\s+as\s+(\w+)")
_ATTRIBUTE = re.compile(r"\.(?<!self\.)(?<!nn\.)\s*(\w+)")
_IMPORTED = re.compile(r"import\b(.*)")
_NO_USE = re.compile(r"(?:from|import|__all__)\b|(?:if|try)\b[^(]*\bimport\b")


def top_of(unit: Definition) -> Definition:
    """The definition from which a run covers `unit`. A script is run from its first statement."""
    while unit.parent:
        unit = unit.parent
    if unit.kind != "statement":
        return unit
    return next(d for d in unit.outline.definitions if d.kind == "statement")


def _may_run_unasked(method: Definition) -> bool:
    """False for one such as `generate`, which neither attends nor is called by its own class."""
    top = top_of(method)
    return (
        method.parent is not top
        or method.name in ("forward", "__call__")
        or method.scan(calls_attention)
        or any(method.name in member.scan(own_attributes) for member in top.members)
    )


def _borrowed_names(code: str) -> set[str]:
    """What code may take from a module, as an attribute or with an import of its own."""
    imported = " ".join(_IMPORTED.findall(code))
    return {*_ATTRIBUTE.findall(code), *re.findall(r"\w+", imported)}


def _other_names(source: Source, name: str) -> list[str]:
    if not source.holds(name, then=RENAMED):
        return []
    return [alias[1] for rest in source.text.split(name)[1:] if (alias := _ALIAS.match(rest))]


class _Use(NamedTuple):
    """A unit that holds a name, and the definitions that the name stands for in its file."""

    unit: Definition
    meant: Sequence[Definition]
    is_open: bool
    """It is taken from some module, so it may be any definition of that name."""

    def may_mean(self, target: Definition) -> bool:
        return self.is_open or target in self.meant


class Analyzer:
    def __init__(self, project: Project, traced: bool = False, at_a_glance: bool = False) -> None:
        """`at_a_glance` leaves out the callers that are both far and large."""
        self.project = project
        self.traced = traced
        self.at_a_glance = at_a_glance

    def facts(
        self,
        start: Definition,
        focus: Definition | None = None,
        through: frozenset[Definition] = frozenset(),
    ) -> Facts:
        """The run of a top-level definition. `through` are others that it must follow in full."""
        key, remember = (start, focus, through, self.traced), self.project.remember
        run = partial(interpret, self.project, *key)
        # A builder's run serves every file that it hands attention to; only the facts are new.
        if start.kind == "function" and not through and not start.scan(attends_by_itself):
            kept_run = partial(remember, ("run", *key), run)
            return remember(("facts", *key), lambda: Facts(kept_run()), Facts.forget)
        return remember(("facts", *key), lambda: Facts(run()), Facts.release)

    def facts_covering(
        self, unit: Definition, through: frozenset[Definition] = frozenset()
    ) -> Facts:
        """A run that executes `unit`: its class's usual run, or else one made for that method."""
        top = top_of(unit)
        if unit.kind != "function" or not unit.parent or unit.name == "__init__":
            return self.facts(top, None, through)
        if _may_run_unasked(unit):
            facts = self.facts(top, None, through)
            if any(frame.definition is unit for frame in facts.run.frames):
                return facts
        return self.facts(top, unit, through)

    def calling_units(self, target: Definition) -> list[Definition]:
        """The `users` that may do more than test for a class, models first."""
        name = target.name or ""
        units = (u for u in self.users(target) if name not in u.code or name in u.scan(acting_code))
        return sorted(units, key=lambda unit: top_of(unit).kind != "class")

    def users(self, target: Definition) -> Sequence[Definition]:
        """The methods, functions and statements that name a top-level definition, nearest first.

        Tests are left out: they feed models random tensors whose shapes are often named wrongly.
        """
        if target.name is None:
            return ()
        return self.project.remember(("users", target), lambda: list(self._users(target)))

    def all_users(self, target: Definition) -> Iterator[Definition]:
        """As `users`, but with tests, with every statement of a script, and with its own code."""
        name = target.name or ""
        for outline in self.outlines(self.project.files_mentioning(name) if name else ()):
            yield from dict.fromkeys(self.users_in(outline, target))

    def users_in(self, outline: Outline, target: Definition) -> Iterator[Definition]:
        """The units of one file that name a top-level definition."""
        return (use.unit for use in self._uses(outline, target.name or "") if use.may_mean(target))

    def _users(self, target: Definition) -> Iterator[Definition]:
        home, seen = target.outline, set()
        borrowed = self._borrowings(target.name or "")
        others = (u.unit for u in borrowed if u.may_mean(target) and u.unit.outline is not home)
        for unit in (*self.users_in(home, target), *others):
            key = unit if unit.parent or unit.kind != "statement" else unit.outline
            if top_of(unit) is not target and key not in seen:
                seen.add(key)
                yield unit

    def _borrowings(self, name: str) -> list[_Use]:
        """Found once for all namesakes: each folder of experiments has its own `Model`."""

        def find() -> list[_Use]:
            paths = [p for p in self.project.files_borrowing(name) if not self.is_test(p)]
            return [use for outline in self.outlines(paths) for use in self._uses(outline, name)]

        return self.project.remember(("borrowings", name), find)

    def _uses(self, outline: Outline, name: str) -> Iterator[_Use]:
        for word in (name, *_other_names(outline.source, name)):
            units = [u for u in outline.units_mentioning(word) if not _NO_USE.match(u.code)]
            if not units:
                continue
            is_bound = bool(outline.binders(word))
            is_global = is_bound or outline.star_imports
            meant = meanings(self.project, units[0], word) if is_global else []
            for unit in units:
                yield _Use(unit, meant, not is_bound and word in unit.scan(_borrowed_names))

    def is_test(self, path: Path) -> bool:
        inside = path.as_posix().removeprefix(self.project.root.as_posix())
        return "test" in inside and bool(_TEST_FILE.search(inside))

    def outlines(self, paths: Sequence[Path]) -> Iterator[Outline]:
        """The outlines of the files that can be read. Each of the others reports its own error."""
        for path in paths:
            try:
                outline = self.project.outline(path)
            except FileError:
                continue
            yield outline
