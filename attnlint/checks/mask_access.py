"""The mask in one parameter of a visit, as far as the evidence allows it to be believed."""

from attnlint.analysis.callers import Visit
from attnlint.analysis.conditions import narrowed
from attnlint.analysis.evidence import Strength
from attnlint.analysis.graph import AttentionCall, Choice, Value
from attnlint.analysis.masks.cells import UNKNOWN, Mask
from attnlint.analysis.nullness import present
from attnlint.analysis.uses import may_come_from_callers

_DEEPEST_TEST = 5


def mask_of(visit: Visit[AttentionCall] | Visit[Value], value: Value | None) -> Mask:
    """A convention holds only for a value that is known to come from outside the project."""
    facts = visit.value.guard.facts
    if value is None or not present(value, facts):
        return UNKNOWN
    mask = visit.facts.masks.of(narrowed(value, facts))
    believed = mask.strength > Strength.CONVENTION or visit.from_outside
    return mask if believed else Mask(dtype=mask.dtype)


def mask_in(visit: Visit[AttentionCall], slot: str) -> Mask:
    return mask_of(visit, visit.value.value_of(slot))


def settles(visit: Visit[AttentionCall], slot: str) -> bool:
    """Whether no caller could change what is known of a mask."""
    call = visit.value
    if not any(map(may_come_from_callers, present(call.value_of(slot), call.guard.facts))):
        return visit.facts.masks.of(call.value_of(slot)).strength > Strength.CONVENTION
    mask = mask_in(visit, slot)
    return mask.learned or (mask.is_known and mask.exact and mask.strength == Strength.FLOW)


def is_under_test_of(call: Value, *subjects: str | Value) -> bool:
    """Whether the path to a call tests one of these values, or an attribute of these names."""
    pending = list(call.guard.facts)
    for _ in range(_DEEPEST_TEST):
        if any({test, test.op, getattr(test, "name", "")} & {*subjects} for test in pending):
            return True
        pending = [part for test in pending if test.op != "is_none" for part in _parts(test)]
    return False


def _parts(test: Value) -> list[Value]:
    return [test.condition, *test.inputs()] if isinstance(test, Choice) else [*test.inputs()]
