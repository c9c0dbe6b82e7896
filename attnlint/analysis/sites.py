"""A place in the code, and the visits that runs pay it."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic, TypeVar

import libcst as cst

from attnlint.analysis.analyzer import MOST_CALLERS, Analyzer, top_of
from attnlint.analysis.facts import Facts
from attnlint.analysis.graph import AttentionCall, Frame, Instance, Value
from attnlint.analysis.manual.candidates import is_textbook, units_with_attention
from attnlint.analysis.reach import starts_for
from attnlint.analysis.signatures import SDPA
from attnlint.analysis.vocabulary import SDPA_NAME, length
from attnlint.findings import FileError
from attnlint.project.outline import Definition, Outline

_V = TypeVar("_V", bound=Value)
_SDPA_IMPORTED_AS = re.compile(rf"{SDPA}\s+as\s+(\w+)")
_SDPA_ENDS_LINE = re.compile(rf"{SDPA}[ \t]*$", re.MULTILINE)
_SDPA_ASSIGNED = re.compile(rf"^[ \t]*(\w+)\s*=\s*[\w.]*{SDPA}\s*$", re.MULTILINE)
_MOST_HOPS = 4
_VALUES_PER_QUESTION = 3000
_VALUES_AT_A_GLANCE = 1200
_CHARACTERS_PER_VALUE = 9


@dataclass(frozen=True)
class Visit(Generic[_V]):
    """One execution of a site, with the facts of its run."""

    value: _V
    facts: Facts
    from_outside: bool = False
    """No callers were found, so the run's inputs come from other people's code."""
    hops: int = 0
    """How many callers away from the site's own definition the run starts."""


def anchor(value: Value) -> tuple[Frame, cst.CSTNode]:
    """Where findings sit. For `super().forward` in a subclass, that is the call of the subclass."""
    outer = value.outer if isinstance(value, AttentionCall) else None
    if outer and outer.caller and outer.call:
        return outer.caller, outer.call
    return value.frame, value.node


class Site(Generic[_V]):
    def __init__(self, analyzer: Analyzer, frame: Frame, node: cst.CSTNode) -> None:
        self.analyzer = analyzer
        self.frame = frame
        self.node = node
        self.visits: list[Visit[_V]] = []
        """The visits by the nearest runs: those of its own definition, if that is enough."""

    def contexts(
        self,
        settled: Callable[[Visit[_V]], bool],
        may_tell: Callable[[Definition], bool] = lambda _: True,
        budget: int = _VALUES_PER_QUESTION,
    ) -> list[Visit[_V]]:
        """The visits, each replaced by its callers' visits until it is `settled` or has none.

        A caller is run only if its text `may_tell` something about the question. `budget` counts
        the values of all such runs.
        """
        search = _CallerSearch(self.analyzer, settled, may_tell, budget)
        unique = {visit.value: visit for visit in search.widened(self.visits)}
        return [visit for visit in unique.values() if anchor(visit.value)[1] is self.node]


class _CallerSearch(Generic[_V]):
    """Goes up through a site's callers, nearest first, on a budget of its own."""

    def __init__(
        self,
        analyzer: Analyzer,
        settled: Callable[[Visit[_V]], bool],
        may_tell: Callable[[Definition], bool],
        budget: int,
    ) -> None:
        self._analyzer = analyzer
        self._settled = settled
        self._may_tell = may_tell
        self._tried: dict[tuple[Definition, frozenset[Definition]], Facts | None] = {}
        self._searched: set[Facts] = set()
        self._budget = budget
        self._spent = 0

    def widened(self, visits: Iterable[Visit[_V]]) -> list[Visit[_V]]:
        widest, pending = [], deque(visits)
        seen = {visit.value for visit in pending}
        while pending:
            visit = pending.popleft()
            if self._settled(visit):
                widest.append(visit)
                continue
            wider, complete = self._from_callers(visit, visit.facts, visit.hops + 1)
            pending += (other for other in wider if other.value not in seen)
            seen.update(other.value for other in wider)
            if not wider:
                widest.append(replace(visit, from_outside=complete))
        return widest

    def _from_callers(
        self, visit: Visit[_V], callee: Facts, hops: int
    ) -> tuple[list[Visit[_V]], bool]:
        """The callers' visits that come the same way as `visit`, and whether none can be hidden."""
        start = callee.run.start
        units = self._analyzer.calling_units(start)
        telling = [unit for unit in units if self._may_tell(unit)][:MOST_CALLERS]
        seen = (unit for unit in telling if not self._is_overlooked(unit, callee, hops))
        runs = dict.fromkeys(self._run(unit, callee, visit.value, hops) for unit in seen)
        complete = len(telling) == len(units) and None not in runs
        found: list[Visit[_V]] = []
        for facts in filter(None, runs):
            run = facts.run
            same = [Visit(value, facts, hops=hops) for value in _repeats(visit.value, facts)]
            if not same and isinstance(visit.value, Instance):
                complete = False
            elif not same and run.start.kind == "function":  # a builder, whose callers use it
                same, whole = self._from_callers(visit, facts, hops + 1)
                complete &= whole
            elif not same and run.start.kind == "class":
                held = (i for i in run.instances if i.cls and i.cls.definition is start)
                complete &= not run.truncated and all(instance.called for instance in held)
            found += same
        return found, complete

    def _is_overlooked(self, caller: Definition, callee: Facts, hops: int) -> bool:
        """A glance takes a far and large caller not to exist, so that it errs towards suspicion."""
        if hops == 1 or not self._analyzer.at_a_glance or _key(caller, callee) in self._tried:
            return False
        added = top_of(caller).scan(length) // _CHARACTERS_PER_VALUE
        return self._spent + len(callee.run.values) + added > _VALUES_AT_A_GLANCE

    def _run(self, caller: Definition, callee: Facts, value: Value, hops: int) -> Facts | None:
        """None if the budget does not allow it, or it cannot be parsed."""
        key = _, through = _key(caller, callee)
        if key not in self._tried:
            self._tried[key] = None
            # A caller's run repeats that of the callee, and adds its own code.
            if hops <= _MOST_HOPS and self._spent + len(callee.run.values) < self._budget:
                with suppress(FileError):
                    facts = self._tried[key] = (
                        self._analyzer.facts(top_of(caller), caller, through)
                        if isinstance(value, Instance)  # building the model is enough
                        else self._analyzer.facts_covering(caller, through)
                    )
                    self._spent += 0 if facts in self._searched else len(facts.run.values)
                    self._searched.add(facts)
        return self._tried[key]


def _key(caller: Definition, callee: Facts) -> tuple[Definition, frozenset[Definition]]:
    return caller, callee.run.through | {callee.run.start}


def _repeats(value: _V, facts: Facts) -> list[_V]:
    """The same operation in another run, reached through the function that began this one."""
    entry = [frame.definition for frame in value.frame.stack() if frame.function][-1:]
    run = facts.run
    pool = (
        run.calls
        if isinstance(value, AttentionCall)
        else run.instances
        if isinstance(value, Instance)
        else run.values
    )
    return [
        other
        for other in pool
        if other.node is value.node
        and isinstance(other, type(value))
        and other.op == value.op
        and getattr(other, "delegates", False) == getattr(value, "delegates", False)
        and all(any(f.definition is start for f in other.frame.stack()) for start in entry)
    ]


class FileFacts:
    """What the checks see of one file. A definition that cannot be parsed lands in `errors`."""

    def __init__(self, analyzer: Analyzer, outline: Outline) -> None:
        self.analyzer = analyzer
        self.outline = outline
        self.errors: list[FileError] = []

    def runs_of(self, units: Iterable[Definition]) -> list[Facts]:
        runs = []
        for unit in units:
            try:
                runs.append(self.analyzer.facts_covering(unit))
            except FileError as error:
                self.refuse(error)
        return list(dict.fromkeys(runs))

    def refuse(self, error: FileError) -> None:
        """Report a definition that could not be analysed. Another file reports its own."""
        if error.path == self.outline.source.path:
            self.errors.append(error)

    def runs_matching(self, pattern: re.Pattern[str]) -> list[Facts]:
        """Runs that cover the code in this file in which a pattern is found."""
        if not pattern.search(self.outline.source.text):
            return []
        units = self.outline.units_matching(pattern)
        return self.runs_of(unit for unit in units if not _is_import(unit))

    def sites(
        self, runs: Iterable[Facts], select: Callable[[Facts], Iterable[_V]]
    ) -> list[Site[_V]]:
        """Group the selected values that lie in this file by their place."""
        sites: dict[cst.CSTNode, Site[_V]] = {}
        for facts in runs:
            for value in select(facts):
                frame, node = anchor(value)
                if frame.definition.outline is self.outline:
                    if node not in sites:
                        sites[node] = Site(self.analyzer, frame, node)
                    sites[node].visits.append(Visit(value, facts))
        for site in sites.values():
            home = top_of(site.frame.definition)
            site.visits = [v for v in site.visits if v.facts.run.start is home] or site.visits
        return list(sites.values())

    @cached_property
    def module_runs(self) -> list[Facts]:
        """The runs that build or call MHA or a Layer in this file."""
        return self.runs_of(starts_for(self.analyzer, self.outline))

    @cached_property
    def module_sites(self) -> Sequence[Site[AttentionCall]]:
        """The calls of MHA and of Layers whose work torch does."""
        return self.sites(
            self.module_runs,
            lambda facts: (c for c in facts.run.calls if c.kind != SDPA and not c.delegates),
        )

    @cached_property
    def softmax_units(self) -> list[Definition]:
        return units_with_attention(self.outline)

    @cached_property
    def softmax_runs(self) -> list[Facts]:
        """The runs that may hold faulty hand-written attention in this file."""
        return self.runs_of(u for u in self.softmax_units if not is_textbook(u))

    @cached_property
    def manual_sites(self) -> Sequence[Site[Value]]:
        """The softmax of each hand-written attention. `Facts.softmaxes` has its other parts."""
        return self.sites(self.softmax_runs, attention_softmaxes)

    @cached_property
    def sdpa_sites(self) -> Sequence[Site[AttentionCall]]:
        return self.sdpa_sites_near(SDPA_NAME)

    def sdpa_sites_near(self, pattern: re.Pattern[str]) -> Sequence[Site[AttentionCall]]:
        """The calls of SDPA in the functions whose code also matches a pattern."""
        if not self.outline.source.holds(SDPA):
            return ()
        code = self.outline.code
        aliases = _SDPA_IMPORTED_AS.findall(code)
        aliases += _SDPA_ASSIGNED.findall(code) if _SDPA_ENDS_LINE.search(code) else ()
        units = [
            unit
            for word in (SDPA, *aliases)
            for unit in self.outline.units_mentioning(word)
            if not _is_import(unit) and (word != SDPA or pattern.search(unit.code))
        ]
        runs = self.runs_of(units)
        return self.sites(runs, lambda facts: (c for c in facts.run.calls if c.kind == SDPA))


def attention_softmaxes(facts: Facts) -> list[Value]:
    return [value for value, softmax in facts.softmaxes.items() if softmax.is_attention]


def _is_import(unit: Definition) -> bool:
    return not unit.parent and unit.code.startswith(("from ", "import "))
