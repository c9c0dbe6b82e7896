"""What becomes of an MHA's weights, and the `need_weights` that would be enough for it."""

import re
from typing import Literal, NamedTuple

import libcst as cst

from attnlint.analysis.callers import Visit
from attnlint.analysis.conditions import constant
from attnlint.analysis.graph import AttentionCall, Frame, Guard, Test
from attnlint.analysis.signatures import RETURNS_PAIR
from attnlint.analysis.sites import Site, anchor
from attnlint.analysis.uses import halves
from attnlint.project.syntax import children, walk

_PLAIN_CONDITION = (
    *(cst.Name, cst.Attribute, cst.UnaryOperation, cst.Not, cst.BooleanOperation, cst.And, cst.Or),
    *(cst.Comparison, cst.ComparisonTarget, cst.Is, cst.IsNot, cst.Equal, cst.NotEqual),
    cst.SimpleString,
)
_MOST_CONDITIONS = 2


class Condition(NamedTuple):
    node: cst.BaseExpression
    outcome: bool


class WeightsUse(NamedTuple):
    kind: Literal["off", "unused", "conditional", "read"]
    conditions: tuple[Condition, ...] = ()
    """The weights are read only where one of these holds. Each is known before the call."""


_READ = WeightsUse("read")


def weights_use(site: Site[AttentionCall]) -> WeightsUse | None:
    uses = {use for visit in site.visits if (use := _use_in(visit))}
    return _READ if len(uses) > 1 else next(iter(uses), None)


def _use_in(visit: Visit[AttentionCall]) -> WeightsUse | None:
    call = visit.value
    if call.kind not in RETURNS_PAIR:
        return None
    if flag := call.named.get("need_weights"):
        if not flag.is_literal:
            return _READ
        if not constant(flag.value):
            return WeightsUse("off")
    if not _is_conclusive(visit):
        return None
    found = [_known_condition(call, read) for read in call.reads]
    conditions = tuple(dict.fromkeys(filter(None, found)))
    both_ways = len({condition.node for condition in conditions}) < len(conditions)
    if None in found or both_ways or len(conditions) > _MOST_CONDITIONS or (found and call.outer):
        return _READ
    return WeightsUse("conditional", conditions) if conditions else WeightsUse("unused")


def _is_conclusive(visit: Visit[AttentionCall]) -> bool:
    """False if the result is not used at all, or if code that did not run may read the weights."""
    call = visit.value
    frame, _ = anchor(call)
    holders = [value for value in visit.facts.run.values if call in value.exposes]
    names = {b.name for holder in holders for b in holder.bindings if b.frame is frame}
    if frame.function is None and any(not name.startswith("_") for name in names):
        return False  # a global, which any function or a later cell may read
    if names and ("locals" in frame.definition.words or _skips_a_read(frame, names)):
        return False
    return bool(call.reads or halves(call, "output"))


def _skips_a_read(frame: Frame, names: set[str]) -> bool:
    pending = list(frame.skipped)
    while pending:
        match node := pending.pop():
            case cst.Name(name) if name in names:
                return True
            case cst.AssignTarget(cst.Name() | cst.Tuple()):
                pass
            case cst.Attribute(value) | cst.Arg(value):
                pending.append(value)
            case cst.For(target) | cst.CompFor(target):
                pending += (child for child in children(node) if child is not target)
            case _:
                pending += children(node)
    return False


def _known_condition(call: AttentionCall, read: Guard) -> Condition | None:
    """A condition on a read that could just as well be tested before the call."""
    earlier = {test.node for test in call.guard.tests}
    tests = [test for test in read.tests if test.frame is call.frame and test.node not in earlier]
    for number, test in enumerate(tests):
        node = test.node
        while isinstance(node, cst.BooleanOperation) and not _is_known(call, test, node):
            if isinstance(node.operator, cst.And) != test.outcome:
                break
            node = node.left
        # An outer test, such as `hasattr`, may be what makes an attribute safe to read.
        attributes = {part.attr.value for part in walk(node) if isinstance(part, cst.Attribute)}
        if (number == 0 or attributes <= {"training"}) and _is_known(call, test, node):
            return Condition(node, test.outcome)
    return None


def _is_known(call: AttentionCall, test: Test, node: cst.BaseExpression) -> bool:
    """Whether `node` has no side effect, and means the same at the call as at the later test."""
    definition = call.frame.definition
    parts = list(walk(node))
    attributes = {part.attr for part in parts if isinstance(part, cst.Attribute)}
    names = {part.value for part in parts if isinstance(part, cst.Name) and part not in attributes}
    return (
        all(isinstance(part, _PLAIN_CONDITION) for part in parts)
        and all(call.variables.get(name) is test.variables.get(name) for name in names)
        and not any(re.search(rf"\.\s*{a.value}\s*=(?!=)", definition.code) for a in attributes)
        and definition.span(node) > definition.span(call.node)
    )
