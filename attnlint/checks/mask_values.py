"""ATN302 and ATN303: a mask whose numbers mean something else to its callee."""

import re
from collections.abc import Iterator

import libcst as cst

from attnlint.analysis import operations as ops
from attnlint.analysis.callers import Visit
from attnlint.analysis.conditions import constant
from attnlint.analysis.evidence import Strength
from attnlint.analysis.graph import AttentionCall, Value
from attnlint.analysis.masks import forms
from attnlint.analysis.masks.cells import Mask
from attnlint.analysis.masks.origins import lineage
from attnlint.analysis.signatures import SDPA, Attends
from attnlint.analysis.sites import FileFacts
from attnlint.checks.mask_access import is_under_test_of, mask_in
from attnlint.checks.mask_slots import (
    flip,
    given_mask,
    is_optional,
    mask_slots,
    misplacement,
    visits_with_mask,
)
from attnlint.checks.reporting import argument_name, code_of, finding, fix_from
from attnlint.findings import Finding, Fix

_Visit = Visit[AttentionCall]
_CAUSAL = re.compile(r"causal|subsequent|look_?ahead|tgt_mask", re.IGNORECASE)
_REVERSED = re.compile(r"anti|reverse|backward|bwd|r2l|flip", re.IGNORECASE)
_TO_NUMBERS = ("float", "half", "double", "long", "int", "byte")


def mask_values(file: FileFacts) -> Iterator[Finding]:
    for site, attends, slot in mask_slots(file):
        given = visits_with_mask(site, slot)
        judged = [visit for visit in given if not _has_other_fault(visit, attends, slot)]
        if numeric := [visit for visit in judged if _is_not_additive(visit, slot)]:
            yield _non_additive(given, numeric, slot)
        elif inverted := [visit for visit in judged if _is_inverted(visit, attends, slot)]:
            yield _inverted(given, inverted, slot)


def _has_other_fault(visit: _Visit, attends: Attends, slot: str) -> bool:
    is_inverted_padding = slot == attends.padding and mask_in(visit, slot).marks == "tokens"
    return is_inverted_padding or misplacement(visit, attends, slot) is not None


def _true_hides(visit: _Visit) -> bool:
    return visit.value.kind != SDPA


def _is_inverted(visit: _Visit, attends: Attends, slot: str) -> bool:
    mask = mask_in(visit, slot)
    is_built = mask.dtype is None and mask.is_binary and mask.strength == Strength.FLOW
    is_switch = mask.dtype == "bool" or mask.is_additive or is_built
    if slot != attends.mask or not is_switch:
        return False
    true_hides = _true_hides(visit)
    is_hinted = constant(visit.value.value_of(attends.causal)) is True and true_hides
    return mask.is_inverted(true_hides) or (
        mask.looks_ahead(true_hides) and (is_hinted or _says_causal(visit, slot))
    )


def _says_causal(visit: _Visit, slot: str) -> bool:
    """Whether the mask, or the function that builds it, is named for hiding the future."""
    value = given_mask(visit, slot)
    builders = (reason.frame.definition.name or "" for reason in mask_in(visit, slot).reasons)
    words = " ".join((slot, *builders, *(value.names() if value else ())))
    return bool(_CAUSAL.search(words)) and not _REVERSED.search(
        visit.value.frame.definition.code + words
    )


def _is_not_additive(visit: _Visit, slot: str) -> bool:
    mask, value = mask_in(visit, slot), given_mask(visit, slot)
    if value is None or mask.dtype == "bool" or mask.is_additive or mask.learned:
        return False
    if is_under_test_of(visit.value, "dtype", "is_floating_point"):
        return False
    links = list(lineage(forms.only_option(value) or value))
    if mask.is_binary and links[-1].op == "sub":
        return True  # `1 - mask` raises on bools
    if mask.dtype is None:
        return False
    if mask.is_binary and mask.strength == Strength.FLOW:
        return True
    if any(visit.facts.masks.of(link).dtype == "bool" for link in links):
        return True
    # Docstrings and names outlive the step that made a mask additive, so the code must agree.
    casts = [link.op for link in links if link.op in ops.CASTS]
    if mask.dtype == "int":
        return any(op in _TO_NUMBERS for op in casts)
    return mask.is_binary and ("float" in casts or (bool(casts) and _is_widened(links)))


def _is_widened(links: list[Value]) -> bool:
    return sum(map(forms.added_axes, links)) == 2


def wrongly_shown(mask: Mask) -> str:
    if mask.is_positional:
        return "each position attends to what it should not see, and misses what it should"
    return "every real token is hidden and only padding is attended to"


def _inverted(given: list[_Visit], inverted: list[_Visit], slot: str) -> Finding:
    call, mask = inverted[0].value, mask_in(inverted[0], slot)
    name = argument_name(call, slot)
    if mask.is_additive:
        message = f"`{name}` lowers the scores that should be kept, and leaves the others"
    elif call.kind == SDPA:
        message = f"`{name}` is True at what should be hidden, but SDPA keeps what is True"
    else:
        message = f"`{name}` is True at what should be kept, but `{slot}` hides what is True"
    masks = [mask_in(visit, slot) for visit in given]
    is_fixable = all(m.dtype == "bool" and m.is_inverted(call.kind != SDPA) for m in masks)
    is_only_described = mask.strength == Strength.DESCRIBED
    return finding(
        "inverted-attn-mask",
        call,
        message,
        wrongly_shown(mask),
        mask.reasons,
        _pass(call, slot, flip(given, slot)) if is_fixable and not is_only_described else None,
        "negate the mask" + (", or correct its description" if is_only_described else ""),
    )


def _pass(call: AttentionCall, slot: str, text: str | None) -> Fix | None:
    node = call.named[slot].node
    if node is None or text is None:
        return None
    edit = code_of(call).replace(node, text)
    return fix_from("unsafe", f"pass `{' '.join(text.split())}`", [edit])


def _non_additive(given: list[_Visit], numeric: list[_Visit], slot: str) -> Finding:
    call, mask = numeric[0].value, mask_in(numeric[0], slot)
    name = argument_name(call, slot)
    if mask.dtype == "int":
        message, effect = (
            f"`{name}` holds integers, but `{slot}` takes bools or floats",
            "it raises",
        )
    elif mask.dtype is None:
        message = f"`{name}` holds zeros and ones as numbers, but `{slot}` hides with bools or -inf"
        effect = "integers raise, and floats hide nothing"
    else:
        message = f"`{name}` holds zeros and ones as floats, which `{slot}` adds to the scores"
        effect = "nothing is hidden"
    meaning = "hidden" if call.kind != SDPA else "kept"
    return finding(
        "non-additive-mask",
        call,
        message,
        effect,
        mask.reasons,
        _to_bool(given, slot) if given == numeric else None,
        f"pass a bool mask that is True at what is {meaning}",
    )


def ones_hide(mask: Mask) -> bool | None:
    """What the author meant by a one: the reading under which the mask is not upside down."""
    as_bool = mask._replace(dtype="bool")
    readings = [hides for hides in (True, False) if as_bool.is_inverted(not hides)]
    return readings[0] if len(readings) == 1 else None


def _to_bool(visits: list[_Visit], slot: str) -> Fix | None:
    call = visits[0].value
    readings = {ones_hide(mask_in(visit, slot)) for visit in visits}
    node = call.named[slot].node
    if node is None or len(readings) != 1 or None in readings:
        return None
    if readings.pop() != _true_hides(visits[0]):
        return _pass(call, slot, flip(visits, slot))
    code = code_of(call)
    match node:
        case cst.Call(cst.Attribute(value, cst.Name(cast)), []) if cast in _TO_NUMBERS:
            text = f"{code.atom(value)}.bool()"
        case _ if is_optional(visits, slot):
            first, later = code.reusable(node, "mask")
            text = f"None if {first} is None else {later}.bool()"
        case _:
            text = f"{code.atom(node)}.bool()"
    return _pass(call, slot, text)
