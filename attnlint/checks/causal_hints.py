"""ATN307 and ATN308: `is_causal=True` beside the wrong mask, or beside none."""

import re
from collections.abc import Iterator

from attnlint.analysis.callers import Visit
from attnlint.analysis.conditions import assuming, constant, narrowed, truth
from attnlint.analysis.evidence import Reason
from attnlint.analysis.graph import AttentionCall, Input, Value
from attnlint.analysis.masks.cells import FAR, Mask, Position
from attnlint.analysis.masks.origins import is_outside, lineage
from attnlint.analysis.nullness import present
from attnlint.analysis.signatures import CALLS, SDPA, Attends
from attnlint.analysis.sites import FileFacts, Site
from attnlint.checks.causal_fixes import add_causal_mask, merge_causal_mask
from attnlint.checks.mask_access import mask_in, settles
from attnlint.checks.reporting import argument_name, finding, fix_from
from attnlint.findings import Finding

_Visit = Visit[AttentionCall]
_CONSTANT_HINT = re.compile(r"causal\s*=\s*(?:True|self\.\w+\s*[,)])|,\s*True\b")
_MERGES = ("or", "logical_or", "add", "masked_fill")
_SAYS_CAUSAL = re.compile(r"causal|subsequent|future|tgt_mask|look.?ahead|triang", re.IGNORECASE)


def causal_hints(file: FileFacts) -> Iterator[Finding]:
    for site in (*file.module_sites, *file.sdpa_sites_near(_CONSTANT_HINT)):
        for attends in CALLS[site.visits[0].value.kind].attentions:
            if any(attends.causal in visit.value.named for visit in site.visits):
                yield from _check(site, attends)


def _hint(visit: _Visit, attends: Attends) -> object:
    hint = visit.value.value_of(attends.causal)
    return constant(narrowed(hint, visit.value.guard.facts)) if hint else False


def _check(site: Site[AttentionCall], attends: Attends) -> Iterator[Finding]:
    def settled(visit: _Visit) -> bool:
        call = visit.value
        hint = call.value_of(attends.causal)
        if _hint(visit, attends) is True or hint is None:
            mask = mask_in(visit, attends.mask)
            is_partly_known = mask.is_known and mask.is_causal() is None
            return hint is None or (settles(visit, attends.mask) and not is_partly_known)
        overridable = isinstance(hint, Input) or hint.frame.function is None  # a class attribute
        if call.kind == SDPA:
            is_masked = present(call.value_of(attends.mask), call.guard.facts)
            return not (overridable and hint.from_constructor and is_masked)
        return not overridable

    visits = site.contexts(settled)
    for visit in visits:
        call = visit.value
        if _is_hinted_for_want_of_mask(call, attends):
            yield _without_mask(visits, visit, attends)
            return
        if _hint(visit, attends) is not True:
            continue
        if masks := present(call.value_of(attends.mask), call.guard.facts):
            if (reasons := _why_not_causal(visit, attends, masks)) is not None:
                yield _with_mask(visits, visit, attends, reasons)
                return
        elif call.kind != SDPA and (attends.mask in call.named or not call.arguments.more_keywords):
            yield _without_mask(visits, visit, attends)
            return


def _is_hinted_for_want_of_mask(call: AttentionCall, attends: Attends) -> bool:
    """`is_causal=mask is None`, which is right for SDPA alone."""
    hint, mask, facts = call.value_of(attends.causal), call.value_of(attends.mask), call.guard.facts
    if call.kind == SDPA or hint is None or truth(hint, facts) is not None:
        return False
    return bool(present(mask, facts)) and not present(mask, assuming(facts, hint, True))


def _why_not_causal(visit: _Visit, attends: Attends, masks: list[Value]) -> list[Reason] | None:
    mask = mask_in(visit, attends.mask)
    if visit.value.kind == SDPA:
        unseen = all(value.op in ("input", "attr", "unknown") for value in masks)
        return list(mask.reasons) if visit.from_outside or not unseen else None
    if mask.is_causal() is False:
        return None if _is_botched_triangle(mask) else list(mask.reasons)
    if not visit.from_outside or not visit.value.named[attends.causal].is_literal:
        return None
    if mask.hides(Position(padded=False, offset=1), true_hides=True) is not None:
        terms = (term for value in masks if value.op in _MERGES for term in value.inputs())
        masks = [term for term in terms if not visit.facts.masks.of(term).is_known]
    entries = filter(None, (_unvouched_entry(visit, value) for value in masks))
    message = "the mask comes from outside, and nothing says that it is causal"
    return [Reason.at(entry, message) for entry in entries] or None


def _is_botched_triangle(mask: Mask) -> bool:
    """One that is upside down, or 0/1 where it is added, is the fault of ATN302 or ATN303."""
    past, future = mask.is_set(offset=-FAR), mask.is_set(offset=FAR)
    if None in (past, future) or past == future or mask.marks or mask.learned:
        return False
    return bool(past and mask.is_set(offset=-1)) or (
        mask.dtype in ("float", "int") and not mask.is_additive
    )


def _unvouched_entry(visit: _Visit, mask: Value) -> Value | None:
    """The parameter or batch entry that a mask is, unless a name or a description says causal."""
    chain = list(lineage(mask))
    entry = chain[-1]
    said = [d.text for link in chain for d in visit.facts.descriptions.of(link)]
    names = [name for link in chain for name in link.names()]
    is_entry = entry.op != "call" and not entry.frame.constructing and is_outside(entry)
    return entry if is_entry and not _SAYS_CAUSAL.search(" ".join(said + names)) else None


def _with_mask(
    visits: list[_Visit], visit: _Visit, attends: Attends, reasons: list[Reason]
) -> Finding:
    call, mask = visit.value, argument_name(visit.value, attends.mask)
    if call.kind == SDPA:
        message = f"SDPA takes either `is_causal=True` or a mask, but gets `{mask}` as well"
        effect = "it raises on most kernels and torch versions"
    else:
        message = f"`{attends.causal}=True` promises that `{mask}` is the plain causal mask"
        effect = "torch ignores the mask in training and the hint in inference"
    remedy = f"drop `{attends.causal}` and merge a causal mask into `{mask}`"
    fix = fix_from("unsafe", remedy, merge_causal_mask(visits, call, attends))
    return finding("causal-with-mask", call, message, effect, reasons, fix, remedy)


def _without_mask(visits: list[_Visit], visit: _Visit, attends: Attends) -> Finding:
    remedy = f"pass a causal mask as `{attends.mask}`"
    return finding(
        "causal-without-mask",
        visit.value,
        f"`{attends.causal}=True` only describes `{attends.mask}`, and none is passed",
        "it raises in training, and on the inference fast path every position sees the future",
        fix=fix_from("unsafe", remedy, add_causal_mask(visits, visit.value, attends)),
        advice=remedy,
    )
