"""The search through a site's callers, for visits that know more than its own run does."""

from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from attnlint.analysis.analyzer import MOST_CALLERS, Analyzer, top_of
from attnlint.analysis.facts import Facts
from attnlint.analysis.graph import AttentionCall, Instance, Value
from attnlint.analysis.vocabulary import length
from attnlint.findings import FileError
from attnlint.project.outline import Definition

_V = TypeVar("_V", bound=Value)
_MOST_HOPS = 4
VALUES_PER_QUESTION = 3000
_VALUES_AT_A_GLANCE = 1000
_CHARACTERS_PER_VALUE = 9
_JOINS_MASKS = frozenset({"and", "or", "logical_and", "logical_or"})


@dataclass(frozen=True)
class Visit(Generic[_V]):
    """One execution of a site, with the facts of its run."""

    value: _V
    facts: Facts
    from_outside: bool = False
    """No callers were found, so the run's inputs come from other people's code."""
    hops: int = 0
    """How many callers away from the site's own definition the run starts."""


class CallerSearch(Generic[_V]):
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
        in_sight = (unit for unit in telling if not self._is_overlooked(unit, visit, callee, hops))
        runs = dict.fromkeys(self._run(unit, callee, visit.value, hops) for unit in in_sight)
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

    def _is_overlooked(
        self, caller: Definition, visit: Visit[_V], callee: Facts, hops: int
    ) -> bool:
        """A glance takes a far and large caller not to exist, so that conventions still count."""
        if hops == 1 or not self._analyzer.at_a_glance or (caller, _through(callee)) in self._tried:
            return False
        if any(operand.op in _JOINS_MASKS for operand in visit.value.inputs()):
            return False  # broadcasting is where masks go wrong, and the parts are a call away
        added = top_of(caller).scan(length) // _CHARACTERS_PER_VALUE
        return self._spent + len(callee.run.values) + added > _VALUES_AT_A_GLANCE

    def _run(self, caller: Definition, callee: Facts, value: Value, hops: int) -> Facts | None:
        """None if the budget does not allow it, or it cannot be parsed."""
        through = _through(callee)
        key = caller, through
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


def _through(callee: Facts) -> frozenset[Definition]:
    return callee.run.through | {callee.run.start}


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
