"""A place in the code, and the visits that runs pay it."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Generic, TypeVar

import libcst as cst

from attnlint.analysis.analyzer import Analyzer, top_of
from attnlint.analysis.callers import VALUES_PER_QUESTION, CallerSearch, Visit
from attnlint.analysis.facts import Facts
from attnlint.analysis.graph import AttentionCall, Frame, Value
from attnlint.analysis.manual.candidates import is_textbook, units_with_attention
from attnlint.analysis.reach import starts_for
from attnlint.analysis.signatures import SDPA
from attnlint.analysis.vocabulary import SDPA_NAME
from attnlint.findings import FileError
from attnlint.project.outline import Definition, Outline

_V = TypeVar("_V", bound=Value)
_SDPA_IMPORTED_AS = re.compile(rf"{SDPA}\s+as\s+(\w+)")
_SDPA_ENDS_LINE = re.compile(rf"{SDPA}[ \t]*$", re.MULTILINE)
_SDPA_ASSIGNED = re.compile(rf"^[ \t]*(\w+)\s*=\s*[\w.]*{SDPA}\s*$", re.MULTILINE)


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
        budget: int = VALUES_PER_QUESTION,
    ) -> list[Visit[_V]]:
        """The visits, each replaced by its callers' visits until it is `settled` or has none.

        A caller is run only if its text `may_tell` something about the question. `budget` counts
        the values of all such runs.
        """
        search = CallerSearch(self.analyzer, settled, may_tell, budget)
        unique = {visit.value: visit for visit in search.widened(self.visits)}
        return [visit for visit in unique.values() if anchor(visit.value)[1] is self.node]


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
