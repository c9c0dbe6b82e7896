"""What becomes of an attention call's result."""

import re
from collections.abc import Iterator
from typing import Literal

import libcst as cst

from attnlint.analysis import operations as ops
from attnlint.analysis.callers import Visit
from attnlint.analysis.graph import (
    AttentionCall,
    Choice,
    External,
    Input,
    Items,
    Operand,
    Value,
)
from attnlint.analysis.sites import anchor

_FARTHEST_ORIGIN = 200
_HIDES_OPERANDS = frozenset({"size", "call", "module", "attention", "instance", "unknown"})
_METADATA = frozenset({"shape", "device", "dtype", "ndim"})
_JOINS = ("cat", "stack", "hstack", "vstack", "builtins.sum")
_ALSO_FOR_TUPLES = frozenset({"eq", "ne", "output", "copy", "type", "setitem", *_JOINS})
_TENSOR_METHODS = frozenset({"attr", "size", "dim", "topk", "gather", "backward", "tolist"})
_NEEDS_TENSOR = (ops.TENSOR_RESULTS | ops.SPLITS | _TENSOR_METHODS) - _ALSO_FOR_TUPLES
_TENSOR_FUNCTION = re.compile(r"torch\.(?:nn\.functional|fft|linalg)\.\w+")


def tensor_uses(value: Value) -> Iterator[tuple[Value, Operand]]:
    """The operations that need `value` to be a tensor, each with the operand that it is."""
    for user in dict.fromkeys(value.users):
        if isinstance(user, Items):
            joins = [u for u in user.users if u.op in _JOINS and u.source is user]
            yield from ((u, o) for u in joins for o in user.operands if o.value is value)
        elif _needs_tensors(user):
            yield from ((user, o) for o in user.arguments.operands() if o.value is value)


def _needs_tensors(user: Value) -> bool:
    if user.op == "getitem":
        return isinstance(user.inputs()[1], Items)
    callee = getattr(user, "callee", None)
    if isinstance(callee, External) and _TENSOR_FUNCTION.fullmatch(callee.name):
        return True
    return user.op in _NEEDS_TENSOR or user.op.startswith("scatter")


def halves(call: Value, which: Literal["output", "weights"]) -> list[Value]:
    return [user for user in call.users if user.op == which]


def downstream(value: Value, steps: int) -> list[Value]:
    """The values computed from `value` in at most that many steps, nearest first."""
    found, newest = {value: None}, [value]
    for _ in range(steps):
        newest = list(dict.fromkeys(u for v in newest for u in v.users if u not in found))
        found.update(dict.fromkeys(newest))
    return list(found)[1:]


def may_come_from_callers(value: Value) -> bool:
    """Whether knowing a run's inputs could tell more about a value."""
    seen, pending = {value}, [value]
    while pending and len(seen) < _FARTHEST_ORIGIN:
        value = pending.pop()
        if isinstance(value, Input) or isinstance(getattr(value, "node", None), cst.Param):
            return True
        if value.op not in _HIDES_OPERANDS and getattr(value, "name", "") not in _METADATA:
            conditions = [value.condition] if isinstance(value, Choice) else []
            fresh = [o for o in (*value.inputs(), *conditions) if o not in seen and o.op]
            pending += fresh
            seen.update(fresh)
    return bool(pending)


def other_callees(visit: Visit[AttentionCall]) -> list[Value]:
    """What else the same call expression calls, where the module depends on a branch."""
    call, run = visit.value, visit.facts.run
    _, node = anchor(call)
    wrappers = {other.outer for other in run.calls}
    entered = [f.function for f in run.frames if f.call is node and f not in wrappers]
    unfollowed = [v for v in run.values if v.node is node and v.op in ("call", "module")]
    different = [other for other in run.calls if other.node is node and other.kind != call.kind]
    return [*filter(None, entered), *unfollowed, *different]
