"""ATN304: a padding mask where the attention mask goes, or the reverse."""

import re
from collections.abc import Iterator

import libcst as cst

from attnlint.analysis.callers import Visit
from attnlint.analysis.conditions import narrowed
from attnlint.analysis.evidence import Reason, Strength
from attnlint.analysis.graph import AttentionCall, Input, Value
from attnlint.analysis.masks import forms
from attnlint.analysis.nullness import may_be_none, present
from attnlint.analysis.signatures import CALLS, MHA, SDPA, Attends
from attnlint.analysis.sites import FileFacts, Site
from attnlint.checks.candidates import mask_contexts, masked_sdpa_sites
from attnlint.checks.mask_access import mask_in, settles
from attnlint.checks.padding_masks import flipped
from attnlint.checks.reporting import argument_name, code_of, finding, fix_from
from attnlint.findings import Finding, Fix
from attnlint.fixes.code import Code

_Visit = Visit[AttentionCall]
_SAYS_PADDING = re.compile(r"pad(?:ding)?_mask$")
_SAYS_WIDER = re.compile(r"broadcast|additive|[34]-?[dD]\b|[(\[](?:[^,()]+,){2}[^()]+[)\]]")
_TO_BOOL = frozenset({"bool", "eq", "ne", "invert", "logical_not"})
_SAYS_CAUSAL = re.compile(r"(?:causal|subsequent|future|look_?ahead)_mask$")


def mask_slots(file: FileFacts) -> Iterator[tuple[Site[AttentionCall], Attends, str]]:
    """Every mask parameter that a call in the file fills."""
    for site in (*file.module_sites, *masked_sdpa_sites(file)):
        for attends in CALLS[site.visits[0].value.kind].attentions:
            for slot in filter(None, (attends.mask, attends.padding)):
                if any(slot in visit.value.named for visit in site.visits):
                    yield site, attends, slot


def given_mask(visit: _Visit, slot: str) -> Value | None:
    """The argument on this path, unless it is None."""
    value, facts = visit.value.value_of(slot), visit.value.guard.facts
    return narrowed(value, facts) if value and present(value, facts) else None


def visits_with_mask(site: Site[AttentionCall], slot: str) -> list[_Visit]:
    visits = mask_contexts(site, lambda visit: settles(visit, slot))
    given = [visit for visit in visits if given_mask(visit, slot)]
    # Callers that pass no mask say nothing against what the function says of its own.
    return given or [visit for visit in site.visits if given_mask(visit, slot)]


def is_optional(visits: list[_Visit], slot: str) -> bool:
    """Whether a fix must allow for None. What one caller supplies, another may leave out."""
    for visit in visits:
        call, value = visit.value, visit.value.named[slot].value
        is_supplied = visit.hops > 0 and getattr(value, "frame", None) is not call.frame
        if is_supplied or may_be_none(value, call.guard.facts):
            return True
    return False


def flip(visits: list[_Visit], slot: str) -> str | None:
    """Code for the opposite of an argument, as a bool."""
    call = visits[0].value
    code, node, optional = code_of(call), call.named[slot].node, is_optional(visits, slot)
    if node is None:
        return None
    if optional or any(mask_in(visit, slot).dtype != "bool" for visit in visits):
        return flipped(code, node, optional)
    return negated(code, node)


def negated(code: Code, node: cst.BaseExpression) -> str:
    """Code for the opposite of a bool mask."""
    match node:
        case cst.Comparison():
            return flipped(code, node, optional=False)
        case cst.UnaryOperation(cst.BitInvert(), inner):
            return code.text(inner, parentheses=True)
    return f"~{code.atom(node)}"


def mask_in_wrong_slot(file: FileFacts) -> Iterator[Finding]:
    for site in file.module_sites:
        yield from _mask_as_flag(site.visits[0])
        for attends in CALLS[site.visits[0].value.kind].attentions:
            if found := _check(site, attends, attends.mask) or _check(
                site, attends, attends.padding or ""
            ):
                yield found


def misplacement(visit: _Visit, attends: Attends, slot: str) -> list[Reason] | None:
    """Why the mask in `slot` belongs in the other one. None if nothing says so."""
    value = given_mask(visit, slot)
    if value is None or visit.value.kind == SDPA:
        return None
    if slot == attends.mask:
        return why_batch_by_keys(visit, slot, value)
    mask = mask_in(visit, slot)
    if mask.is_positional and not mask.marks:
        shape = visit.facts.shapes.of(value)
        is_square = shape and len(shape) == 2 and visit.facts.shapes.same_length(*shape)
        return list(mask.reasons) if is_square or mask.is_causal() else None
    return _named_from_outside(visit, value, _SAYS_CAUSAL)


def why_batch_by_keys(visit: _Visit, slot: str, value: Value) -> list[Reason] | None:
    """The evidence that a mask has one row for each sample."""
    mask = mask_in(visit, slot)
    if mask.is_positional:
        return None
    shapes = visit.facts.shapes
    shape = shapes.of(value)
    if shape is not None and (len(shape) != 2 or shape[0].is_one):
        return None
    if shape and forms.is_batch(shapes, shape[0]) and not forms.is_batch(shapes, shape[1]):
        backing = (claim.reason for claim in shapes.claims(shape[0]) if claim.role == "batch")
        return [*mask.reasons[:1], *backing][:2]
    is_padding = mask.marks and forms.padding_rank(visit.facts.masks, value) == 2
    if is_padding and (mask.strength == Strength.FLOW or _comes_with_tokens(visit, value)):
        return list(mask.reasons)
    if shape:
        return None
    return _named_from_outside(visit, value, _SAYS_PADDING) or _slipped_by_position(
        visit.value, slot
    )


def _slipped_by_position(call: AttentionCall, slot: str) -> list[Reason] | None:
    """A positional argument that has the name of one of the callee's padding parameters."""
    node = call.named[slot].node
    if slot in call.arguments.keywords or not isinstance(node, cst.Name):
        return None
    paddings = (attends.padding for attends in CALLS[call.kind].attentions)
    return [] if node.value in paddings else None


def _comes_with_tokens(visit: _Visit, value: Value) -> bool:
    """Inner blocks also call their widened masks `attention_mask`; a model's entry does not."""
    *steps, origin = forms.same_shaped(value)
    if any(_SAYS_WIDER.search(said.text) for said in visit.facts.descriptions.of(origin)):
        return False
    if not isinstance(origin, Input) or any(step.op in _TO_BOOL for step in steps):
        return True
    is_required = origin.default is None and visit.value.kind not in (MHA, SDPA)
    return is_required or "input_ids" in origin.frame.variables


def _named_from_outside(visit: _Visit, value: Value, says: re.Pattern[str]) -> list[Reason] | None:
    *_, origin = forms.same_shaped(value)
    if not (visit.from_outside and isinstance(origin, Input) and says.search(origin.name)):
        return None
    return [Reason.at(origin, f"it is the parameter `{origin.name}`")]


def _check(site: Site[AttentionCall], attends: Attends, slot: str) -> Finding | None:
    given = visits_with_mask(site, slot)
    wrong = [(v, why) for v in given if (why := misplacement(v, attends, slot)) is not None]
    if not wrong:
        return None
    call, reasons = wrong[0][0].value, wrong[0][1]
    shapes = ["(batch, keys)", "(queries, keys)"]
    has, wants = shapes if slot == attends.mask else shapes[::-1]
    other = (attends.padding or "") if slot == attends.mask else attends.mask
    return finding(
        "mask-in-wrong-slot",
        call,
        f"`{argument_name(call, slot)}` is a {has} mask, but `{slot}` takes {wants}",
        "it raises, or hides the wrong positions where the batch size equals the length",
        reasons,
        _move(given, attends, slot, other) if len(wrong) == len(given) else None,
        f"pass it as `{other}`",
    )


def _move(visits: list[_Visit], attends: Attends, slot: str, other: str) -> Fix | None:
    call = visits[0].value
    code, node = code_of(call), call.named[slot].node
    if node is None or not isinstance(call.node, cst.Call):
        return None
    flips = {_needs_flip(visit, slot) for visit in visits}
    if len(flips) != 1:
        return None
    text = flipped(code, node, is_optional(visits, slot)) if flips.pop() else code.text(node)
    message = f"pass it as `{other}`"
    if other in call.named:
        partner = call.named[other].node
        is_swapped = all(misplacement(visit, attends, other) is not None for visit in visits)
        if partner is None or not (is_swapped or code.text(partner) == "None"):
            return None
        edits = [code.replace(partner, text), code.replace(node, code.text(partner))]
        return fix_from("unsafe", message, edits)
    return fix_from("unsafe", message, [code.rename_argument(call.node, node, other, text)])


def _needs_flip(visit: _Visit, slot: str) -> bool:
    mask = mask_in(visit, slot)
    return mask.is_inverted(true_hides=True) and not mask.is_additive


def _mask_as_flag(visit: _Visit) -> Iterator[Finding]:
    """The parameter after MHA's padding mask is `need_weights`."""
    call = visit.value
    if call.kind != MHA or len(call.arguments.positional) < 5:
        return
    fifth = call.arguments.positional[4]
    value, node = fifth.value, fifth.node
    if node is None or value.op in ("not", "is_none") or not given_mask(visit, "need_weights"):
        return
    code = code_of(call)
    is_named = isinstance(node, cst.Name | cst.Attribute) and code.text(node).endswith("mask")
    mask = mask_in(visit, "need_weights")
    if not (is_named or mask.is_positional):
        return
    fits = "attn_mask" not in call.named and not _SAYS_PADDING.search(code.text(node))
    edit = None
    if fits and isinstance(call.node, cst.Call):
        edit = code.rename_argument(call.node, node, "attn_mask", code.text(node))
    yield finding(
        "mask-in-wrong-slot",
        call,
        f"`{code.quote(node)}` is the fifth argument, which is `need_weights`",
        "the mask is never applied, and testing a tensor as a flag raises",
        mask.reasons,
        fix_from("unsafe", "pass it as `attn_mask`", [edit]),
        "pass the masks by keyword",
    )
