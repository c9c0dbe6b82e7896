"""ATN102: an attention result taken apart in the wrong way."""

import re
from collections.abc import Iterator, Sequence

import libcst as cst

from attnlint.analysis import operations as ops
from attnlint.analysis.callers import Visit
from attnlint.analysis.conditions import integer
from attnlint.analysis.evidence import Reason
from attnlint.analysis.graph import AttentionCall, Value
from attnlint.analysis.layouts import agreed_flag
from attnlint.analysis.signatures import RETURNS_PAIR, SDPA
from attnlint.analysis.sites import FileFacts
from attnlint.analysis.uses import downstream, halves
from attnlint.checks.reporting import callee_name, code_of, finding, fix_from
from attnlint.findings import Edit, Finding
from attnlint.project.outline import Definition

_WEIGHTS_NAME = re.compile(r"weight|score|prob|_maps?$|^(?:w|alphas?)$|_w$", re.IGNORECASE)
_OUTPUT_NAME = re.compile(r"out|context|hidden", re.IGNORECASE)
_EXTRA_NAME = re.compile(r"mem|hidden|state|cache|present|mask|aux")
_TAKEN_APART = re.compile(r",\s*\w+\s*\)?\s*=[\s\w.(]*scaled_dot|(?<!shape)\[\s*0\s*\]")
_PAIR_TARGET = re.compile(
    r", *(?:_|\w*(?:att|weight)\w*) *= *(?:self\.)?\w*att\w*\(|, *_ *= *self\."
)
_SWAPPED_NAMES = ("weights", "output")
_Call = Visit[AttentionCall]


def bad_unpack(file: FileFacts) -> Iterator[Finding]:
    for site in (*file.module_sites, *file.sdpa_sites_near(_TAKEN_APART)):
        wider = site.contexts(lambda visit: not _returns_tensor(visit), _unpacks_a_pair)
        visits = (*site.visits, *(visit for visit in wider if visit.hops))
        found = (f for visit in visits for f in _faults(visit))
        if first := next(found, None):
            yield first


def _returns_tensor(visit: _Call) -> bool:
    """Whether a wrapper hands the bare output of an MHA to its callers."""
    outputs = halves(visit.value, "output")
    return not visit.hops and any(visit.value.frame.result is output for output in outputs)


def _unpacks_a_pair(caller: Definition) -> bool:
    return bool(caller.scan(_PAIR_TARGET.search))


def _faults(visit: _Call) -> Iterator[Finding]:
    call = visit.value
    if call.kind in RETURNS_PAIR:
        yield from _wrong_count(call)
        yield from _swapped(visit)
    for tensor in halves(call, "output") if call.kind in RETURNS_PAIR else [call]:
        yield from _tensor_unpacked(call, tensor)
        yield from _tensor_indexed(visit, tensor)


def _targets(item: Value) -> list[cst.BaseExpression]:
    elements = item.node.elements if isinstance(item.node, cst.Tuple | cst.List) else ()
    return [element.value for element in elements]


def _keep_first(items: Sequence[Value], count: int) -> list[Edit] | None:
    """Drop the other targets, if they are throwaway names."""
    code, targets = code_of(items[0]), _targets(items[0])
    words = re.findall(r"\w+", code.definition.code)
    names = [target.value if isinstance(target, cst.Name) else "" for target in targets[count:]]
    if any(item.users for item in items[count:]):
        return None
    if not all(name == "_" or words.count(name) == 1 for name in names):
        return None
    kept = (code.text(target, parentheses=True) for target in targets[:count])
    return [code.replace(items[0].node, ", ".join(kept))]


def _without_index(indexed: Value) -> list[Edit] | None:
    if not isinstance(indexed.node, cst.Subscript):
        return None
    code = code_of(indexed)
    start = code.definition.span(indexed.node.value, parentheses=True)[1]
    return [code.edit(start, code.definition.span(indexed.node)[1], "")]


def _wrong_count(call: AttentionCall) -> Iterator[Finding]:
    items = [user for user in call.users if user.op == "item"]
    beyond = any(u.op == "getitem" and integer(u.inputs()[1]) is not None for u in call.users)
    if items or beyond:
        count = len(_targets(items[0])) if items else 0
        how = f"it is unpacked into {count}" if items else "a further one is asked for"
        edits = _keep_first(items, 2) if count > 2 else None
        yield finding(
            "bad-unpack",
            call,
            f"`{callee_name(call)}` returns two values, but {how}",
            "the line raises",
            fix=fix_from("unsafe", "unpack into two names", edits),
            advice="write `output, weights = ...`",
        )


def _swapped(visit: _Call) -> Iterator[Finding]:
    call = visit.value
    outputs = halves(call, "output")
    for weights in halves(call, "weights"):
        use = _use_as_output(visit, weights)
        is_misnamed = outputs and (_named_as(outputs[0]), _named_as(weights)) == _SWAPPED_NAMES
        if (use or is_misnamed) and not any(_use_as_output(visit, output) for output in outputs):
            yield finding(
                "bad-unpack",
                call,
                f"`{callee_name(call)}` returns `(output, weights)`, but the two are swapped",
                "the attention weights go on through the model in place of the output",
                [Reason.at(use, "`{code}` treats the weights as the output")] if use else [],
                fix_from("unsafe", "take the output first", _swap_back(weights, outputs)),
                "take the output first",
            )


def _named_as(half: Value) -> str | None:
    name = next(half.names(), "")
    as_weights = bool(_WEIGHTS_NAME.search(name)) and "weighted" not in name
    as_output = bool(_OUTPUT_NAME.search(name))
    return None if as_weights == as_output else "weights" if as_weights else "output"


def _swap_back(weights: Value, outputs: Sequence[Value]) -> list[Edit] | None:
    code = code_of(weights)
    match weights.node:
        case cst.Tuple([first, second]):
            pairs = (first.value, second.value), (second.value, first.value)
            return [code.replace(target, code.text(other)) for target, other in pairs]
        case cst.Subscript(_, [cst.SubscriptElement(cst.Index(index))]) if not outputs:
            return [code.replace(index, "0")]
    return None


def _use_as_output(visit: _Call, value: Value, moved: bool = False) -> Value | None:
    """A residual sum with the input, or a layer as wide as the embedding."""
    call, facts = visit.value, visit.facts
    width = call.module.attributes.get("embed_dim") if call.module else None
    for user in value.users:
        kind = ops.kind_of(user)
        size = ops.setting(user, "in_features") or ops.setting(user, "normalized_shape")
        if width and size and facts.shapes.size(size).equals(facts.shapes.size(width)):
            return user
        if kind == "add" and not moved and (query := facts.shapes.of(call.value_of("query"))):
            others = (facts.shapes.of(other) for other in user.inputs() if other is not value)
            if any(other and other[:-1] == query[:-1] for other in others):
                return user
        passes_on = kind in ops.POINTWISE_MODULES or kind == "dropout"
        moves = user.source is value and _keeps_last_axis(user)
        if (passes_on or moves) and (later := _use_as_output(visit, user, moved or moves)):
            return later
    return None


def _keeps_last_axis(step: Value) -> bool:
    if step.op in ops.PERMUTATIONS:
        return (ops.permutation(step, 3) or [])[-1:] == [2]
    is_pooled = step.op in ("mean", "sum", "squeeze") and integer(ops.axis_argument(step)) in (0, 1)
    return is_pooled or step.op in ops.CASTS


def _tensor_unpacked(call: AttentionCall, tensor: Value) -> Iterator[Finding]:
    items = [user for user in tensor.users if user.op == "item" and len(_targets(user)) > 1]
    second = next(items[1].names(), "") if len(items) > 1 else ""
    # Other names, as in `left, right = encoder(both)`, split a batch of two on purpose.
    is_extra = _EXTRA_NAME.search(second) and not _EXTRA_NAME.search(next(items[0].names(), ""))
    if second.startswith("_") or "att" in second or _WEIGHTS_NAME.search(second) or is_extra:
        items = [item for item in items if item.node is items[0].node]
        is_pair_beside = tensor.frame is items[0].frame and len(items) == 2
        edits = (_without_index(tensor) if is_pair_beside else None) or _keep_first(items, 1)
        yield finding(
            "bad-unpack",
            call,
            f"`{code_of(tensor).quote(tensor.node)}` is one tensor, but is unpacked like a pair",
            "it raises, or splits the first axis when that happens to have length 2",
            fix=fix_from("unsafe", "take the tensor whole", edits),
            advice="take the tensor whole; only MHA returns weights",
        )


def _tensor_indexed(visit: _Call, tensor: Value) -> Iterator[Finding]:
    for first in tensor.users:
        is_starred = first.op == "item" and getattr(first, "count", None) is None  # `first, *_`
        is_first = (is_starred or first.op == "getitem") and integer(first.inputs()[1]) == 0
        if is_first and (use := _needs_dropped_axis(visit, tensor, first)):
            how = "the unpacking" if is_starred else "`[0]`"
            edits = _keep_first([first], 1) if is_starred else _without_index(first)
            yield finding(
                "bad-unpack",
                visit.value,
                f"{how} takes the first slice of the output of `{callee_name(visit.value)}`",
                "all but one sample or position is lost",
                [Reason.at(use, f"`{{code}}` needs the axis that {how} drops")],
                fix_from("unsafe", f"remove {how}", edits),
            )


def _needs_dropped_axis(visit: _Call, tensor: Value, first: Value) -> Value | None:
    """`encoder(x)[0]` may be the first token, so a later use must show that it is a mistake."""
    call, shapes = visit.value, visit.facts.shapes
    shape, flag = shapes.of(tensor), agreed_flag(call)
    if shape is None or len(shape) < 3 or shape[0].is_one:
        return None
    if any(new is first and shapes.of(old) == shape for old, new in visit.facts.run.carried):
        return first
    drops_batch = call.kind == SDPA or (flag is not None and flag.batch_first)
    wants_all_axes = shapes.wanted_ranks.get(first, 0) >= len(shape)
    for user in downstream(first, 3):
        if wants_all_axes and user.op in ("permute", "rearrange", "attention"):
            return user
        result, source = shapes.of(user), shapes.of(user.source)
        restores = result and result[0] is shape[0] and user.op in ("add", *ops.RESHAPES)
        if drops_batch and (restores or (source == shape[1:] and _pools_axis_one(user))):
            return user
    return None


def _pools_axis_one(value: Value) -> bool:
    if value.op == "getitem":
        parts = ops.index_parts(value) or []
        return len(parts) > 1 and ops.is_whole_slice(parts[0]) and integer(parts[1]) in (0, -1)
    return value.op == "mean" and integer(ops.axis_argument(value)) == 1
