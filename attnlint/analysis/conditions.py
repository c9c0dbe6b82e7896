"""What is true on a path, and which arms of a choice that leaves open."""

from collections.abc import Mapping
from typing import Any

from attnlint.analysis.graph import (
    Choice,
    Class,
    Const,
    Function,
    Instance,
    Items,
    Table,
    Value,
)

Facts = Mapping[Value, bool]
_NESTING_LIMIT = 6
_OPTION_STEPS = 64


def truth(value: Value, facts: Facts, depth: int = 0) -> bool | None:
    if type(value) is Const:
        return bool(value.value)
    if (known := facts.get(value)) is not None:
        return known
    if type(value) is Choice:
        return _choice_truth(value, facts, depth + 1) if depth < _NESTING_LIMIT else None
    if value.op == "not" and value.source:
        inner = truth(value.source, facts, depth)
        return None if inner is None else not inner
    if value.op == "is_none" and value.source:
        return False if facts.get(value.source) else None
    if not value.structured:
        return None
    if isinstance(value, Items):
        return bool(value.operands) if value.complete else None
    if isinstance(value, Table):
        return None if value.others else bool(value.entries)
    if isinstance(value, Instance):
        return True if value.contents is None else None
    return True if isinstance(value, Function | Class) else None


def _choice_truth(choice: Choice, facts: Facts, depth: int) -> bool | None:
    if (taken := truth(choice.condition, facts, depth)) is not None:
        return _arm_truth(choice, taken, facts, depth)
    first = _arm_truth(choice, True, facts, depth)
    return first if first is not None and first == _arm_truth(choice, False, facts, depth) else None


def _arm_truth(choice: Choice, taken: bool, facts: Facts, depth: int = 0) -> bool | None:
    arm = choice.then if taken else choice.otherwise
    return taken if arm is choice.condition else truth(arm, facts, depth)


def assuming(facts: Facts, value: Value, outcome: bool) -> dict[Value, bool]:
    """`facts`, and all that follows from `bool(value) is outcome`."""
    result = dict(facts)
    pending = [(value, outcome)]
    while pending:
        value, outcome = pending.pop()
        if type(value) is Const or value in result:
            continue
        if value.op == "not" and value.source:
            pending.append((value.source, not outcome))
        elif type(value) is Choice and (taken := _only_arm(value, outcome, result)) is not None:
            pending += [(value.then if taken else value.otherwise, outcome)]
            pending += [(value.condition, taken)]
        else:
            result[value] = outcome
    return result


def _only_arm(choice: Choice, outcome: bool, facts: Facts) -> bool | None:
    if (taken := truth(choice.condition, facts)) is not None:
        return taken
    for taken in (True, False):
        if _arm_truth(choice, not taken, facts) is (not outcome):
            return taken
    return None


def narrowed(value: Value, facts: Facts) -> Value:
    while type(value) is Choice and (taken := truth(value.condition, facts)) is not None:
        value = value.then if taken else value.otherwise
    return value


def options(value: Value, facts: Facts) -> dict[Value, Facts]:
    """What a value can be, each with the facts that hold then. A vast choice stays a `Choice`."""
    found: dict[Value, Facts] = {}
    pending = [(value, facts)]
    for _ in range(_OPTION_STEPS):
        if not pending:
            return found
        option, known = pending.pop()
        option = narrowed(option, known)
        if isinstance(option, Choice):
            pending.append((option.otherwise, assuming(known, option.condition, False)))
            pending.append((option.then, assuming(known, option.condition, True)))
        elif option in found:
            found[option] = {k: v for k, v in known.items() if found[option].get(k) == v}
        else:
            found[option] = known
    return {**dict(pending), **found}


def is_none(value: Value | None) -> bool:
    return type(value) is Const and value.value is None


def constant(value: Value | None, kind: Any = object) -> Any:
    """The Python value of a constant of this type, else None."""
    return value.value if type(value) is Const and isinstance(value.value, kind) else None


def integer(value: Value | None) -> int | None:
    return value.value if type(value) is Const and type(value.value) is int else None
