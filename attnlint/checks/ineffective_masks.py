"""ATN604: hand-written masking that hides nothing."""

import re
from collections.abc import Iterator, Sequence

import libcst as cst

from attnlint.analysis import operations as ops
from attnlint.analysis.conditions import constant, integer, is_none
from attnlint.analysis.evidence import Reason
from attnlint.analysis.facts import Facts
from attnlint.analysis.graph import Operand, Value
from attnlint.analysis.manual.finder import Softmax, is_mask
from attnlint.analysis.manual.products import matrix_product
from attnlint.analysis.masks.origins import lineage
from attnlint.analysis.nullness import present
from attnlint.analysis.sites import FileFacts
from attnlint.checks.mask_slots import mask_slots
from attnlint.checks.reporting import code_of, finding, fix_from
from attnlint.findings import Edit, Finding

_TINY = 1e-3
_HUGE = 1e4
_FLOAT_LIMITS = {"max": 3.4e38, "eps": 1.2e-7, "tiny": 1.2e-38}
_MINUS_INFINITY = 'float("-inf")'
_LEAK = "masked positions still affect the output"
_NO_KEY_MASK = re.compile(r"quer|^q_|_q$|row|head|drop|nan|empty|top_?k|thresh", re.IGNORECASE)


def ineffective_mask(file: FileFacts) -> Iterator[Finding]:
    found = {
        report.place: report
        for facts in file.softmax_runs
        for softmax in facts.softmaxes.values()
        for check in (_dropped_fills, _weak_fills, _raising_fills, _zeroed_scores, _late_fills)
        for report in check(facts, softmax)
    }
    found.update({report.place: report for report in _unfilled_masks(file)})
    return (report for place, report in found.items() if place.path == file.outline.source.path)


def _unfilled_masks(file: FileFacts) -> Iterator[Finding]:
    """A mask for torch's attention, on which `masked_fill` was called as if it worked in place."""
    if not file.outline.source.holds("masked_fill("):
        return
    for site, _, slot in mask_slots(file):
        given = (m for v in site.visits for m in present(v.value.value_of(slot), {}))
        for link in (link for mask in given for link in lineage(mask)):
            for fill in (u for u in link.users if u.op == "masked_fill" and u.source is link):
                is_dropped = [user.op for user in fill.users] == ["discarded"]
                if is_dropped and not getattr(fill, "in_place", False):
                    yield _unused_result(fill, _keep_result(fill))


def _unused_result(fill: Value, edits: list[Edit] | None) -> Finding:
    return finding(
        "ineffective-mask",
        fill,
        "`masked_fill` returns a new tensor, and nothing uses it",
        _LEAK,
        fix=fix_from("unsafe", "keep the result", edits),
        advice="go on with the result of `masked_fill`",
    )


def _dropped_fills(facts: Facts, softmax: Softmax) -> Iterator[Finding]:
    states = (*softmax.scores, *softmax.weights)
    for fill in dict.fromkeys(u for state in states for u in state.users if u.op == "masked_fill"):
        if fill.source not in states or not _is_unused(facts, fill):
            continue
        on_scores = fill.source in softmax.scores
        if on_scores and facts.run.values.index(fill) > facts.run.values.index(softmax.value):
            if not softmax.fills and softmax.is_attention:
                yield finding(
                    "ineffective-mask",
                    fill,
                    "the scores are masked after the softmax has read them",
                    _LEAK,
                    [Reason.at(softmax.value, "the softmax is taken here")],
                    advice="mask the scores before the softmax",
                )
        elif not getattr(fill, "in_place", False):
            is_beside = fill.frame is softmax.value.frame
            yield _unused_result(fill, _keep_result(fill) if is_beside else None)


def _is_unused(facts: Facts, value: Value) -> bool:
    frame = value.frame
    if any(operand.value is value for _, operand in frame.returns) or frame.result is value:
        return False
    if any(value in pair for pair in facts.run.carried):
        return False
    if not all(
        user.op == "discarded" or (user.op == "choice" and _is_unused(facts, user))
        for user in value.users
    ):
        return False
    return not (value.bindings and (frame.function is None or _is_named_in_skipped_code(value)))


def _is_named_in_skipped_code(value: Value) -> bool:
    skipped = " ".join(map(code_of(value).text, value.frame.skipped))
    return not set(value.names()).isdisjoint(re.findall(r"\w+", skipped))


def _keep_result(fill: Value) -> list[Edit] | None:
    receiver, code = fill.arguments.operands()[0].node, code_of(fill)
    if not isinstance(receiver, cst.Name):
        return None
    if fill.bindings:
        return [code.replace(fill.bindings[0].node, receiver.value)]
    start = code.definition.span(fill.node, parentheses=True)[0]
    return [code.edit(start, start, f"{receiver.value} = ")]


def _filler(step: Value) -> Operand | None:
    """The constant that a step writes into some places."""
    if step.op == "masked_fill":
        given = [step.arguments.operand(2, "value")]
    else:
        given = list(step.arguments.operands()[1:]) if step.op in ("where", "setitem") else []
    return next((o for o in given if o and _number(o.value) is not None), None)


def _number(value: Value) -> float | None:
    if value.op == "zeros_like":
        return 0
    if value.source and value.source.op == "finfo":
        return _FLOAT_LIMITS.get(getattr(value, "name", ""))
    if value.op == "tensor":
        value = value.source or value
    number: float | None = constant(value, int | float)
    return number


def _weak_fills(facts: Facts, softmax: Softmax) -> Iterator[Finding]:
    if not softmax.mixes and not softmax.weightings:
        return
    for step in softmax.scores:
        scaled_mask = _tiny_multiple(step)
        operand = scaled_mask or _filler(step)
        number = _number(operand.value) if operand else None
        if operand is None or number is None or abs(number) > _TINY:
            continue
        if not scaled_mask and not _fills_scores(softmax, step, tiny=bool(number)):
            continue
        text = "-1e9" if scaled_mask else _MINUS_INFINITY
        edits = [code_of(step).replace(operand.node, text)] if operand.node else None
        yield finding(
            "ineffective-mask",
            step,
            f"masked scores get {number:g}, which is an ordinary score",
            _LEAK,
            fix=fix_from("unsafe", f"use `{text}`", edits),
            advice=f"use `{text}`",
        )


def _raising_fills(facts: Facts, softmax: Softmax) -> Iterator[Finding]:
    """A fill that lost its minus sign. Scores that are scaled afterwards may yet be negated."""
    for step in softmax.scores if softmax.is_attention else ():
        if step.op in ("mul", "div", "sub"):
            return
        operand, code = _filler(step) if step.op == "masked_fill" else None, code_of(step)
        if operand and operand.node and (_number(operand.value) or 0) >= _HUGE:
            edit = code.replace(operand.node, f"-{code.atom(operand.node)}")
            yield finding(
                "ineffective-mask",
                step,
                "masked scores get a huge positive number",
                "the masked positions take all of the weight",
                fix=fix_from("unsafe", "negate it", [edit]),
            )


def _zeroed_scores(facts: Facts, softmax: Softmax) -> Iterator[Finding]:
    if not softmax.is_attention or softmax.is_renormalised or _masks_weights(softmax):
        return
    states = (*softmax.scores, *softmax.weights)
    if any(_mask_of(state) or state.op in ("add", "sub") for state in states):
        return
    for step in softmax.scores:
        if cause := _why_zeroed(facts, step):
            yield finding(
                "ineffective-mask",
                step,
                f"{cause} gives scores of 0, which is an ordinary score",
                _LEAK,
                advice="fill the masked scores with `-inf`",
            )


def _why_zeroed(facts: Facts, step: Value) -> str | None:
    if step.op in ("tril", "triu"):
        return f"`{step.op}`" if _comes_from_product(step) else None
    masks = [operand for operand in step.inputs() if is_mask(operand)] if step.op == "mul" else []
    if len(masks) == 1 and facts.masks.of(masks[0]).is_binary and _hides_keys(facts, masks[0]):
        return "multiplying by the mask"
    return None


def _tiny_multiple(step: Value) -> Operand | None:
    """The constant in `scores + mask * -1e-9`."""
    if step.op != "mul" or not any(user.op == "add" for user in step.users):
        return None
    masked = any(is_mask(v) for o in step.inputs() for v in (o, *o.inputs()) if o.op != "mul")
    tiny = (o for o in step.arguments.operands() if -1e-6 < (_number(o.value) or 0) < 0)
    return next(tiny, None) if masked else None


def _fills_scores(softmax: Softmax, fill: Value, tiny: bool) -> bool:
    """Zeros also go into additive masks, and into rows that real masking has left empty."""
    mask = _mask_of(fill)
    if (
        mask is None
        or mask.op in ("isnan", "isinf")
        or (fill.op == "setitem" and not is_mask(mask))
    ):
        return False
    if tiny:
        return True
    later = softmax.scores[: softmax.scores.index(fill)]
    if any(step.op in ("add", "sub") for step in later) or not softmax.is_attention:
        return False
    masking = [s for s in (*softmax.scores, *softmax.weights) if _mask_of(s) and s is not fill]
    return not masking and _comes_from_product(fill) and not _masks_weights(softmax)


def _masks_weights(softmax: Softmax) -> bool:
    return any(state.op == "mul" for state in softmax.weights)


def _comes_from_product(state: Value) -> bool:
    while matrix_product(state) is None:
        tensors = state.inputs()[1:] if state.op == "where" else state.inputs()
        if not tensors or state.op in ("add", "sub", "module", "call"):
            return False
        state = next((tensor for tensor in tensors if _number(tensor) is None), tensors[0])
    return True


def _mask_of(step: Value) -> Value | None:
    if step.op == "where":
        return step.arguments.get(0, "condition")
    return step.arguments.get(1, "mask") if step.op in ("masked_fill", "setitem") else None


def _late_fills(facts: Facts, softmax: Softmax) -> Iterator[Finding]:
    if not softmax.is_attention or any(_mask_of(s) or _adds_term(s) for s in softmax.scores):
        return
    if softmax.is_renormalised:
        return
    for step in softmax.weights:
        mask = _mask_of(step) if step.op == "masked_fill" else None
        if step.op == "mul":
            mask = next(filter(is_mask, step.inputs()), None)
        if mask and _hides_keys(facts, mask) and _reaches_values(softmax, step):
            yield finding(
                "ineffective-mask",
                step,
                "the only masking comes after the softmax",
                "masked keys have already taken their share of each query's weight",
                [Reason.at(softmax.value, "`{code}` reads the scores unmasked")],
                fix_from("unsafe", "mask the scores instead", _mask_earlier(softmax, step)),
                "fill the masked scores with `-inf` before the softmax",
            )
            return


def _adds_term(step: Value) -> bool:
    return step.op in ("add", "sub", "baddbmm") or (
        step.op == "mul" and any(map(is_mask, step.inputs()))
    )


def _reaches_values(softmax: Softmax, step: Value) -> bool:
    mixed = {weights for _, weights in softmax.mixes}
    return step in mixed or any(
        _reaches_values(softmax, user) for user in step.users if user in softmax.weights
    )


def _hides_keys(facts: Facts, mask: Value) -> bool:
    """Zeroing whole rows, heads or random weights after the softmax is sound."""
    shape = facts.shapes.of(mask)
    if shape and shape[-1].is_one:
        return False
    while not any(map(_NO_KEY_MASK.search, mask.names())) and not _ends_in_new_axis(mask):
        if mask.op in ("softmax", "isnan", "bernoulli", "topk", "scatter") or "rand" in mask.op:
            return False
        operands = [operand for operand in mask.inputs() if _number(operand) is None]
        if not operands or mask.from_constructor or ops.is_shape(mask):
            return True
        mask = operands[0]
    return False


def _ends_in_new_axis(mask: Value) -> bool:
    if mask.op == "getitem":
        return is_none((ops.index_parts(mask) or [mask])[-1])
    return mask.op == "unsqueeze" and integer(ops.axis_argument(mask)) == -1


def _mask_earlier(softmax: Softmax, fill: Value) -> Sequence[Edit] | None:
    """Move a fill onto the softmax's operand, if nothing in between bears on its mask."""
    value, code = softmax.value, code_of(fill)
    if fill.op != "masked_fill" or fill.source is not value or fill.frame is not value.frame:
        return None
    scores, weights = value.arguments.operands()[0].node, fill.arguments.operands()[0].node
    mask = fill.arguments.operand(1, "mask")
    if scores is None or weights is None or mask is None or mask.node is None:
        return None
    span, text = code.definition.span, code.source.text
    start, end = span(fill.node)
    words = set(re.findall(r"[^\W\d]\w*", code.text(mask.node)))
    if fill.guard.facts != value.guard.facts or "#" in text[start:end]:
        return None
    if not words.isdisjoint(re.findall(r"\w+", text[span(value.node)[1] : start])):
        return None
    filled = f"{code.atom(scores)}.masked_fill({code.text(mask.node)}, {_MINUS_INFINITY})"
    if weights is value.node and start == span(weights)[0]:
        return [code.replace(scores, filled), code.edit(span(weights)[1], end, "")]
    if not isinstance(weights, cst.Name):
        return None
    return [code.replace(scores, filled), _drop_fill(fill, weights)]


def _drop_fill(fill: Value, weights: cst.Name) -> Edit:
    code = code_of(fill)
    start, end = code.definition.span(fill.node)
    text = code.source.text
    line_start = max(text.rfind("\n", 0, start), text.rfind("\r", 0, start)) + 1
    before = re.fullmatch(rf"([ \t]*)(?:{weights.value}\s*=\s*)?", text[line_start:start])
    after = re.compile(r"[ \t]*(?:(?=#)|(\r\n?|\n))").match(text, end)
    if before is None or after is None:
        return code.replace(fill.node, weights.value)
    return code.edit(line_start + (0 if after[1] else len(before[1])), after.end(), "")
