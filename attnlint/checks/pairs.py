"""ATN101 and ATN103: MHA's pair, or its missing weights, used as a tensor."""

from collections.abc import Iterator
from itertools import islice

import libcst as cst

from attnlint.analysis import operations as ops
from attnlint.analysis.analyzer import top_of
from attnlint.analysis.callers import Visit
from attnlint.analysis.conditions import constant, narrowed, options, truth
from attnlint.analysis.evidence import Reason
from attnlint.analysis.graph import AttentionCall, Frame, Input, Operand, Value
from attnlint.analysis.signatures import RETURNS_PAIR
from attnlint.analysis.sites import FileFacts, anchor
from attnlint.analysis.uses import halves, other_callees, tensor_uses
from attnlint.checks.reporting import callee_name, code_of, finding, fix_from, is_literal
from attnlint.findings import Edit, Finding, Fix

_Visit = Visit[AttentionCall]
_Misuse = tuple[Value, Operand]
_TAKES_A_PAIR = ("output", "weights", "item", "stored", "call", "table", "isinstance")


def tuple_as_tensor(file: FileFacts) -> Iterator[Finding]:
    for site in file.module_sites:
        if site.visits[0].value.kind not in RETURNS_PAIR:
            continue
        visits = site.contexts(settled=lambda visit: not _leaves_run(visit))
        for visit in visits:
            if misuses := list(_misuses(visit)):
                call, name = visit.value, callee_name(visit.value)
                yield finding(
                    "tuple-as-tensor",
                    call,
                    f"`{name}` returns `(output, weights)`, but the pair is used as a tensor",
                    "the code raises as soon as this line's result is used",
                    [Reason.at(misuses[0][0], "`{code}` needs a tensor")],
                    _fix(visits, visit, misuses),
                    "take the output with `[0]` before it is passed on",
                )
                break


def _leaves_run(visit: _Visit) -> bool:
    starts = (frame for frame in visit.value.frame.stack() if frame.call is None and frame.result)
    return any(visit.value in frame.result.exposes for frame in starts if frame.result)


def _misuses(visit: _Visit) -> Iterator[_Misuse]:
    call = visit.value
    merges = [u for u in call.users if u.op == "choice" and _is_local_branch(u, call)]
    for holder in (call, *merges):
        for user, operand in tensor_uses(holder):
            undecided = holder is not call and user.guard.facts.keys() - holder.guard.facts.keys()
            if not undecided and not _may_join_tuples(visit, user, holder):
                yield user, operand


def _is_local_branch(merge: Value, call: AttentionCall) -> bool:
    """Whether the user's own `if` made the choice, rather than which module was built."""
    arms = options(merge, merge.guard.facts)
    every_arm = all(isinstance(a, AttentionCall) and a.kind in RETURNS_PAIR for a in arms)
    return every_arm or (merge.frame is call.frame and isinstance(merge.node, cst.If))


def _may_join_tuples(visit: _Visit, user: Value, pair: Value) -> bool:
    others = [operand for operand in user.inputs() if operand is not pair]
    if user.op != "add" or not others:
        return False
    return others[0].op not in ops.TENSOR_RESULTS and not visit.facts.shapes.of(others[0])


def _fix(visits: list[_Visit], visit: _Visit, misuses: list[_Misuse]) -> Fix | None:
    """A wrapper such as a residual block may also serve modules that return a plain tensor."""
    edits = None if other_callees(visit) else _take_output(visits, visit.value, misuses)
    call = visit.value
    is_handed_in = not call.outer and _was_handed_to(call.frame, call.module)
    return fix_from("unsafe" if is_handed_in else "safe", "take the output with `[0]`", edits)


def _was_handed_to(frame: Frame, callee: Value | None) -> bool:
    """Whether the class or function that `frame` runs got a callable as a parameter."""
    if callee is None or callee is frame.receiver:
        return False
    return any(
        isinstance(binding.node, cst.Param)
        and top_of(binding.frame.definition) is top_of(frame.definition)
        and top_of(callee.frame.definition) is not top_of(frame.definition)
        for binding in callee.bindings
    )


def _take_output(
    visits: list[_Visit], call: AttentionCall, misuses: list[_Misuse]
) -> list[Edit | None]:
    """Index the call if nothing wants the pair, and otherwise each expression that is misused."""
    frame, node = anchor(call)
    at_call: list[Edit | None] = [code_of(frame).append(node, "[0]")]
    returned = any(call in operand.value.exposes for _, operand in frame.returns)
    if not returned and not _is_wanted_whole(call):
        return at_call
    handovers = dict.fromkeys(_handover(frame, call, user, operand) for user, operand in misuses)
    is_written_out = all(operand.node for _, operand in misuses)  # unlike a step of a Sequential
    if None in handovers and is_written_out and not any(_is_wanted_whole(v.value) for v in visits):
        return at_call
    return [code_of(found[0]).append(found[1], "[0]") if found else None for found in handovers]


def _is_wanted_whole(call: AttentionCall) -> bool:
    return bool(call.outer) or any(user.op in _TAKES_A_PAIR for user in call.users)


def _own_callers(origin: Frame) -> Iterator[Frame]:
    """The call stack, up to a function that was handed its callee and may be handed another."""
    for frame in origin.stack():
        yield frame
        is_callback = frame.function and frame.function.closure not in (None, frame.caller)
        if is_callback or (frame.caller and _was_handed_to(frame.caller, frame.receiver)):
            return


def _handover(
    origin: Frame, pair: Value, user: Value, operand: Operand
) -> tuple[Frame, cst.BaseExpression] | None:
    """The expression that is always the pair: the use itself, or the argument that led to it."""
    owners = set(_own_callers(origin))
    frame, found = user.frame, operand
    while frame not in owners:
        passed = [o for o in frame.arguments.operands() if o.value is pair]
        if len(passed) != 1 or frame.caller is None:
            return None
        frame, found = frame.caller, passed[0]
    assigned = isinstance(user.node, cst.AugAssign) and found.node is user.node.target
    return (frame, found.node) if found.node and found.value is pair and not assigned else None


def weights_are_none(file: FileFacts) -> Iterator[Finding]:
    for site in file.module_sites:
        visits = site.contexts(_settles_missing_weights)
        uses = [(v.value, use) for v in visits for use in islice(_uses_of_missing_weights(v), 1)]
        for call, use in uses[:1]:
            flag = call.named["need_weights"]
            always_used = len(uses) == len(visits) and not any(_conditions(*pair) for pair in uses)
            edit = code_of(call).replace(flag.node, "True") if flag.node else None
            yield finding(
                "weights-are-none",
                call,
                "the attention weights are used, but `need_weights=False` makes them None",
                "the code raises where it uses them",
                [Reason.at(use, "`{code}` needs a tensor")],
                fix_from("unsafe", "pass `need_weights=True`", [edit])
                if is_literal(flag) or always_used
                else None,
                "pass `need_weights=True` whenever the weights are used",
            )


def _is_off(call: AttentionCall) -> bool:
    flag = call.value_of("need_weights")
    return flag is not None and constant(narrowed(flag, call.guard.facts)) is False


def _is_off_by_default(call: AttentionCall) -> bool:
    flag = call.value_of("need_weights")
    is_open = isinstance(flag, Input) and truth(flag, call.guard.facts) is None
    return is_open and constant(getattr(flag, "default", None)) is False


def _settles_missing_weights(visit: _Visit) -> bool:
    """False if the run's callers get weights that are None, or say whether they are."""
    call = visit.value
    if _is_off_by_default(call) and any(not _conditions(call, use) for use in _weight_uses(call)):
        return False
    results = (frame.result for frame in call.frame.stack() if frame.call is None and frame.result)
    parts = (part for result in results if result.structured for part in (result, *result.inputs()))
    return not (_is_off(call) and any(call in part.exposes for part in parts))


def _weight_uses(call: AttentionCall) -> Iterator[Value]:
    """The operations that need the weights, and are under no test of them."""
    for weights in halves(call, "weights"):
        indexing = (u for u in weights.users if u.op == "getitem" and u.source is weights)
        for user in (*(user for user, _ in tensor_uses(weights)), *indexing):
            if not any(weights in condition.inputs() for condition in _conditions(call, user)):
                yield user


def _conditions(call: AttentionCall, use: Value) -> list[Value]:
    return [f for f in use.guard.facts if f not in call.guard.facts and f.op != "repeats"]


def _uses_of_missing_weights(visit: _Visit) -> Iterator[Value]:
    call = visit.value
    flag = call.named.get("need_weights")
    if flag is None:
        return
    is_off = _is_off(call) or (visit.from_outside and _is_off_by_default(call))
    for use in _weight_uses(call):
        conditions = _conditions(call, use)
        if not is_off:
            is_missing = flag.value in conditions and truth(flag.value, use.guard.facts) is False
        elif use.frame is call.frame or all(isinstance(c, Input) for c in conditions):
            # A flag that is set elsewhere may well be tied to a condition on the use.
            is_missing = not conditions or flag.is_literal
        else:
            is_missing = not conditions
        if is_missing:
            yield use
