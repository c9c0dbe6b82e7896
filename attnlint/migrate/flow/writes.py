"""Writes to memory that several tensors share. A copy in between would hide them."""

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence

import libcst as cst

from attnlint.analysis import operations as ops
from attnlint.analysis.conditions import constant
from attnlint.analysis.graph import Guard, Instance, Operation, Run, Value

VIEWS = (
    ops.PERMUTATIONS
    | ops.RESHAPES
    | ops.SPLITS
    | {"getitem", "item", "each", "choice", "squeeze", "unsqueeze", "expand", "narrow", "select"}
    | {"rearrange", "detach", "contiguous", "to", "float"}
)
"""Their result may share its memory with their operand."""


def aliased(value: Value) -> Sequence[Value]:
    if value.op not in VIEWS and ops.kind_of(value) not in ("Dropout", "dropout"):
        return []
    return value.inputs() if value.op == "choice" else value.inputs()[:1]


def overwrites_operand(value: Value) -> bool:
    """`x += y`, or `inplace=True`. The graph has these as if they made a new tensor."""
    if not isinstance(value, Operation) or value.source is None:
        return False
    if isinstance(value.node, cst.AugAssign):
        return value.op in ops.BROADCASTING
    built = value.callee.constructor if isinstance(value.callee, Instance) else None
    given = built.arguments if built else value.arguments
    is_activation = ops.kind_of(value) in ops.POINTWISE_MODULES or value.op == "relu"
    flags = [given.get(None, "inplace"), *(o.value for o in given.positional if is_activation)]
    return any(constant(flag) is True for flag in flags)


def written_values(run: Run, private: Container[Value]) -> set[Value]:
    """The values that are changed in place where that can be seen through another name."""
    states = (value for value in run.values if value.storage not in private)
    starts = [v for value in states if value.storage for v in (value, value.storage)]
    times = {value: time for time, value in enumerate(run.values)}
    reads: dict[Value, list[tuple[int, Guard]]] = defaultdict(list)
    writes = list(filter(overwrites_operand, run.values))
    for sighting in run.trace or () if writes else ():
        reads[sighting.value].append((sighting.time, sighting.guard))
    for write in writes:
        now = times[write]
        older = (v for v in _sharing(write.inputs()[:1]) if times.get(v, 0) < now and v.op)
        if any(
            any(user.op in ("stored", "items", "table") for user in value.users)
            or any(time > now and _may_follow(guard, write.guard) for time, guard in reads[value])
            for value in older
        ):
            starts += write, *write.inputs()[:1]
    return _sharing(starts)


def _sharing(starts: Iterable[Value]) -> set[Value]:
    found: set[Value] = set()
    pending = list(starts)
    while pending:
        if (value := pending.pop()) not in found and not value.structured:
            found.add(value)
            pending += (user for user in value.users if value in aliased(user))
            pending += aliased(value)
    return found


def _may_follow(later: Guard, earlier: Guard) -> bool:
    return all(earlier.facts.get(fact, outcome) == outcome for fact, outcome in later.facts.items())
