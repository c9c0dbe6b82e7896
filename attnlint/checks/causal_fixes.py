"""The edits that give an attention call a causal mask."""

from typing import NamedTuple

import libcst as cst

from attnlint.analysis.callers import Visit
from attnlint.analysis.graph import AttentionCall, Input, Value
from attnlint.analysis.layouts import agreed_flag
from attnlint.analysis.nullness import may_be_none, present
from attnlint.analysis.signatures import SDPA, Attends
from attnlint.checks.mask_access import mask_in
from attnlint.checks.reporting import code_of
from attnlint.findings import Edit

_Visits = list[Visit[AttentionCall]]


class _Square(NamedTuple):
    """Code for an all-True (queries, keys) matrix, and the edits that name its inputs."""

    code: str
    edits: list[Edit]


def add_causal_mask(visits: _Visits, call: AttentionCall, attends: Attends) -> list[Edit] | None:
    code, given, hint = code_of(call), call.named.get(attends.mask), call.named[attends.causal]
    square = _square(visits, attends)
    if square is None:
        return None
    mask = f"{square.code}.triu(1)"
    if given and not given.is_literal:
        if not isinstance(given.node, cst.Name | cst.Attribute) or hint.node is None:
            return None
        name = code.text(given.node)
        test = f"{name} is None"
        if not hint.is_literal and code.text(hint.node) != test:
            if not isinstance(hint.node, cst.Name | cst.Attribute):
                return None
            test += f" and {code.text(hint.node)}"
        mask += f" if {test} else {name}"
    elif not hint.is_literal:
        if not isinstance(hint.node, cst.Name | cst.Attribute):
            return None
        mask += f" if {code.text(hint.node)} else None"
    added = code.set_argument(call.node, given.node if given else None, attends.mask, mask)
    return [*square.edits, *added] if added else None


def merge_causal_mask(visits: _Visits, call: AttentionCall, attends: Attends) -> list[Edit] | None:
    """Drop the hint, and hide the future in the given mask. That takes knowing its dtype."""
    code, given, hint = code_of(call), call.named[attends.mask], call.named[attends.causal]
    masked = [v for v in visits if present(v.value.value_of(attends.mask), v.value.guard.facts)]
    dtypes = {mask_in(visit, attends.mask).dtype for visit in masked}
    square = _square(visits, attends)
    if not (square and given.node and hint.node):
        return None
    is_plain = all(isinstance(o.node, cst.Name | cst.Attribute) for o in (given, hint))
    if not (hint.is_literal or (is_plain and not square.edits)):
        return None
    if dtypes not in ({"bool"}, {"float"}) or not isinstance(call.node, cst.Call):
        return None
    optional = len(masked) < len(visits) or _is_optional(given.value, call)
    first, later = code.reusable(given.node, "mask") if optional else (code.atom(given.node),) * 2
    future = f"{square.code}.triu(1)"
    causal, operator = (f"{square.code}.tril()", "&") if call.kind == SDPA else (future, "|")
    merged = f"{later} {operator} {causal}"
    if dtypes == {"float"}:
        merged = f'{later}.masked_fill({future}, float("-inf"))'
    if optional:
        merged = f"{causal} if {first} is None else {merged}"
    if not hint.is_literal:
        merged = f"({merged}) if {code.text(hint.node)} else {later}"
    drop = code.remove_argument(call.node, hint.node) or code.replace(hint.node, "False")
    return [*square.edits, code.replace(given.node, merged), drop]


def _is_optional(mask: Value, call: AttentionCall) -> bool:
    if isinstance(mask, Input) and mask.default is None:
        return "Optional" in mask.annotation or "None" in mask.annotation
    return may_be_none(mask, call.guard.facts)


def _square(visits: _Visits, attends: Attends) -> _Square | None:
    call, axis = visits[0].value, _sequence_axis(visits)
    code, order = code_of(call), [*visits[0].value.named, attends.mask]
    names, edits = {}, []
    for parameter in dict.fromkeys((attends.query, attends.key)):
        node = call.named[parameter].node if parameter in call.named else None
        if node is None or axis is None:
            return None
        first, names[parameter] = code.reusable(node, parameter)
        if first != names[parameter]:
            if order.index(parameter) > order.index(attends.mask):
                return None  # the mask would be built before the name is bound
            edits.append(code.replace(node, first))
    query, torch = names[attends.query], code.torch_name()
    sizes = f"{query}.size({axis}), {names[attends.key]}.size({axis})"
    if torch is None:
        return _Square(f"{query}.new_ones({sizes}).bool()", edits)
    return _Square(f"{torch}.ones({sizes}, dtype={torch}.bool, device={query}.device)", edits)


def _sequence_axis(visits: _Visits) -> int | None:
    """Counted so that it is also right for input without a batch."""
    if visits[0].value.kind == SDPA:
        return -2
    flags = [agreed_flag(visit.value) for visit in visits]
    axes = {None if flag is None else -2 if flag.batch_first else 0 for flag in flags}
    return axes.pop() if len(axes) == 1 else None
