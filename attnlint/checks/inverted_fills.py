"""ATN302 and ATN303 in hand-written attention: the wrong scores are filled, or ones are added."""

import re
from collections.abc import Iterator

from attnlint.analysis.callers import Visit
from attnlint.analysis.evidence import Strength
from attnlint.analysis.facts import Facts
from attnlint.analysis.graph import Operand, Value
from attnlint.analysis.masks.cells import Mask
from attnlint.analysis.sites import FileFacts
from attnlint.analysis.uses import may_come_from_callers
from attnlint.checks.candidates import filling_units, mask_contexts
from attnlint.checks.mask_access import is_under_test_of, mask_of
from attnlint.checks.mask_slots import negated
from attnlint.checks.mask_values import ones_hide, wrongly_shown
from attnlint.checks.reporting import code_of, finding, fix_from
from attnlint.findings import Finding, Fix

_TRIANGLE = re.compile(r"tri[ul]")
_PAD_OPERAND = re.compile(r"= *[\w.]*pad\w*$")
_NUMERIC_CAST = re.compile(r"\)\.(?:float|long|int|unsqueeze)\(")
_ADDS_MASK = re.compile(r"\+=? *[\w.]*(?:mask|tri[ul]|bias)")


def inverted_fill(file: FileFacts) -> Iterator[Finding]:
    for site in file.sites(file.runs_of(filling_units(file)), _blocking_fills):
        visits = mask_contexts(site, _is_settled)
        inverted = [visit for visit in visits if _is_inverted(visit)]
        if inverted:
            fill, mask = inverted[0].value, _mask(inverted[0])
            yield finding(
                "inverted-attn-mask",
                fill,
                f"`{fill.op}` hides the scores that the mask is meant to keep",
                wrongly_shown(mask),
                mask.reasons,
                _negate(fill) if inverted == visits and mask.strength == Strength.FLOW else None,
                "negate the mask where it is built or described the other way round",
            )


def added_switch(file: FileFacts) -> Iterator[Finding]:
    units = [u for u in file.softmax_units if _ADDS_MASK.search(u.code)]
    pads = bool(units) and _has_numeric_padding(file.outline.code)
    units = [u for u in units if pads or _TRIANGLE.search((u.parent or u).code)]
    for site in file.sites(file.runs_of(units), _sums):
        visits = mask_contexts(site, _has_known_term) if pads else site.visits
        if visits and all(map(_added_switch, visits)) and (mask := _added_switch(visits[0])):
            yield finding(
                "non-additive-mask",
                site.visits[0].value,
                "a mask of zeros and ones is added to the scores",
                "nothing is hidden",
                mask.reasons,
                advice="hide the scores with `masked_fill` and `-inf`",
            )


def _has_numeric_padding(code: str) -> bool:
    """Casts are far rarer than equals signs, so the search starts from those."""
    return any(
        _PAD_OPERAND.search(code, code.rfind("\n", 0, cast.start()) + 1, cast.start())
        for cast in _NUMERIC_CAST.finditer(code)
    )


def _sums(facts: Facts) -> Iterator[Value]:
    attentions = (softmax for softmax in facts.softmaxes.values() if softmax.is_attention)
    return (state for softmax in attentions for state in softmax.scores if state.op == "add")


def _added_switch(visit: Visit[Value]) -> Mask | None:
    if is_under_test_of(visit.value, "dtype", "is_floating_point"):
        return None
    masks = (mask_of(visit, term) for term in visit.value.inputs())
    built = (m for m in masks if m.is_binary and m.exact and m.strength == Strength.FLOW)
    return next((mask for mask in built if ones_hide(mask) is not None), None)


def _has_known_term(visit: Visit[Value]) -> bool:
    return any(mask_of(visit, term).is_established for term in visit.value.inputs())


def _blocking_fills(facts: Facts) -> Iterator[Value]:
    weighing = (s for s in facts.softmaxes.values() if s.products or s.mixes or s.weightings)
    states = (state for softmax in weighing for state in softmax.scores)
    return (state for state in dict.fromkeys(states) if _true_hides(facts, state) is not None)


def _true_hides(facts: Facts, fill: Value) -> bool | None:
    """None unless `fill` puts a large negative number into the scores."""
    operands = fill.inputs()
    if fill.op not in ("masked_fill", "where") or len(operands) != 3:
        return None
    then, otherwise = (facts.masks.of(operand) for operand in operands[1:])
    if fill.op == "masked_fill":
        blocks = facts.masks.of(fill.arguments.get(2, "value")).is_additive
        return True if blocks else None
    is_function = getattr(fill, "callee", None) is not None
    return then.is_additive if is_function and then.is_additive != otherwise.is_additive else None


def _condition(fill: Value) -> Operand | None:
    return fill.arguments.operand(*((1, "mask") if fill.op == "masked_fill" else (0, "condition")))


def _mask(visit: Visit[Value]) -> Mask:
    condition = _condition(visit.value)
    return mask_of(visit, condition.value if condition else None)._replace(dtype="bool")


def _is_settled(visit: Visit[Value]) -> bool:
    mask, condition = _mask(visit), _condition(visit.value)
    is_proven = mask.is_known and mask.strength == Strength.FLOW
    return is_proven or condition is None or not may_come_from_callers(condition.value)


def _is_inverted(visit: Visit[Value]) -> bool:
    """The fill is itself a use of the mask, and says as much as any other use."""
    mask, true_hides = _mask(visit), _true_hides(visit.facts, visit.value)
    return true_hides is not None and mask.is_established and mask.is_inverted(true_hides)


def _negate(fill: Value) -> Fix | None:
    operand, code = _condition(fill), code_of(fill)
    if operand is None or operand.node is None:
        return None
    text = negated(code, operand.node)
    edit = code.replace(operand.node, text)
    return fix_from("unsafe", f"use `{' '.join(text.split())}`", [edit])
