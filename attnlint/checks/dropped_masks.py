"""ATN306: a mask that is at hand, and never reaches the attention that it is meant for."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import libcst as cst

from attnlint.analysis.callers import Visit
from attnlint.analysis.conditions import constant, is_none, narrowed
from attnlint.analysis.evidence import Reason
from attnlint.analysis.graph import AttentionCall, Binding, Frame, Input, Instance, Value
from attnlint.analysis.manual.finder import Softmax
from attnlint.analysis.masks import fates, forms
from attnlint.analysis.nullness import may_be_none, present
from attnlint.analysis.sequences import ancestors
from attnlint.analysis.signatures import CALLS, SDPA, Attends
from attnlint.analysis.sites import FileFacts, Site
from attnlint.checks.candidates import mask_contexts, sdpa_sites_in, sdpa_units
from attnlint.checks.mask_access import is_under_test_of, mask_of
from attnlint.checks.mask_shapes import batch_and_keys
from attnlint.checks.reporting import code_of, finding, fix_from, is_literal
from attnlint.findings import Finding, Fix
from attnlint.project.outline import Definition

_Visit = Visit[Value] | Visit[AttentionCall]
_MASK_HINTS = ("mask", "causal")
_MASK_NAME = re.compile(
    r"(?!_)(?:\w+_)?(?:att|attn|attention|pad|padding|src|tgt|memory|causal|key)_?masks?|mask"
)
_STORED_MASK = re.compile(r"""(?:_buffer\(\s*["']|self\.)(\w*mask\w*)\b.*\btri[ul]\(""")
_MASK_SUFFIX = re.compile(r"(?:_key)?(?:_pad(?:ding)?|_attn|_attention)?_masks?$")
_SAYS_CAUSAL = re.compile(r"causal|tgt_mask")
_APPLIES = re.compile(r"masked_fill|where|\+|\w \* |\b(\w*mask\w*) = (?!.*\b\1\b).*mask")
_UNMASKED_SDPA = re.compile(
    rf"{SDPA}\s*\((?:(?!mask)[^()]|mask\s*=\s*None|\([^()]*\))*\)|\n\s*\w*mask = None\s*\n"
)
_FITS_AN_INTERFACE = 2
"""A function that ignores this many masks may have them only to match a signature."""


class _Dropped(NamedTuple):
    binding: Binding
    mask: Value


def dropped_mask(file: FileFacts) -> Iterator[Finding]:
    if not any(map(file.outline.source.holds, _MASK_HINTS)):
        return
    by_place: dict[cst.CSTNode, list[tuple[list[_Visit], _Dropped]]] = {}
    calls = (*file.module_sites, *sdpa_sites_in(file, filter(_may_drop, sdpa_units(file))))
    runs = file.runs_of(filter(_may_drop, file.softmax_units))
    manual = file.sites(runs, lambda f: (v for v, s in f.softmaxes.items() if _attends(s)))
    for found in filter(None, (*map(_dropped_at, calls), *map(_dropped_at, manual))):
        by_place.setdefault(found[1].binding.node, []).append(found)
    for (visits, dropped), *others in by_place.values():
        call, name = visits[0].value, dropped.binding.name
        yield finding(
            "dropped-mask",
            call,
            f"`{name}` never reaches this attention",
            "it attends to the positions that the mask should hide",
            [Reason(dropped.binding.frame, dropped.binding.node, f"`{name}` is at hand here")],
            None if others else _pass_on(visits, dropped),
            f"pass `{name}` on, or remove it",
        )


def _attends(softmax: Softmax) -> bool:
    """Two einsums around a softmax are enough, even where their equations are computed."""
    users = (user for weights in softmax.weights for user in weights.users)
    around = (any(value.op == "einsum" for value in side) for side in (softmax.scores, users))
    return softmax.is_attention or all(around)


def _may_drop(unit: Definition) -> bool:
    """A text filter: a mask that no line applies, or an SDPA call that gets none."""
    code = unit.code
    if "mask" not in code:
        return unit.parent is not None and _stores_unread_mask(unit.parent)
    if SDPA in code and _UNMASKED_SDPA.search(code):
        return True
    lines = [line for line in code.splitlines() if "mask" in line]
    unapplied = _mask_names(lines) - _mask_names(filter(_APPLIES.search, lines))
    if SDPA in code:
        return any(code.count(name) == 1 for name in unapplied - {"attn_mask"})
    return bool(unapplied)


def _mask_names(lines: Iterable[str]) -> set[str]:
    words = set(re.findall(r"\w+", " ".join(lines)))
    return {word for word in words if "mask" in word and _MASK_NAME.fullmatch(word)}


def _hints_at_mask(text: str) -> bool:
    return any(hint in text for hint in _MASK_HINTS)


def _stores_unread_mask(owner: Definition) -> bool:
    text = owner.text
    has_triangle = "tril(" in text or "triu(" in text
    return has_triangle and any(text.count(name) == 1 for name in _STORED_MASK.findall(text))


def _dropped_at(site: Site[Any]) -> tuple[list[_Visit], _Dropped] | None:
    """The visits, led by one that drops a mask, and that mask."""
    visits: list[_Visit] = [*mask_contexts(site, _is_settled)]
    for visit in visits:
        candidates = list(_candidates(visit))
        is_public = visit.from_outside and not site.analyzer.users(visit.facts.run.start)
        if not is_public or len(candidates) >= _FITS_AN_INTERFACE:
            candidates = [dropped for dropped in candidates if not _needs_a_caller(dropped)]
        if candidates:
            return [visit, *(other for other in visits if other is not visit)], candidates[0]
    return None


def _needs_a_caller(dropped: _Dropped) -> bool:
    """A parameter that another branch applies is meant to work, whoever passes it."""
    return isinstance(dropped.mask, Input) and not any(fates.uses_of(dropped.mask))


def _is_settled(visit: _Visit) -> bool:
    """Callers tell whether a mask is ever given, and may be the ones that drop it."""
    call = visit.value
    if any(map(_needs_a_caller, _candidates(visit))):
        return False
    if not isinstance(call, AttentionCall) or call.kind == SDPA or visit.hops:
        return True
    given = [call.value_of(slot) for slot in _slots(call)]
    return not any(isinstance(value, Input) and is_none(value.default) for value in given)


def _slots(call: AttentionCall) -> list[str]:
    attentions = CALLS[call.kind].attentions
    return [slot for attends in attentions for slot in (attends.mask, attends.padding) if slot]


def _candidates(visit: _Visit) -> Iterator[_Dropped]:
    call = visit.value
    yield from (stored for stored in _stored_triangles(visit) if _has_room(visit, stored))
    for frame in call.frame.stack():
        if frame.function is None or not _hints_at_mask(frame.definition.code):
            continue
        for dropped in _masks_in(visit, frame):
            is_given = present(dropped.mask, call.guard.facts)
            if not is_given or _belongs_to_idle_input(dropped.binding):
                continue
            if _has_room(visit, dropped) and _is_lost(visit, dropped):
                yield dropped


def _belongs_to_idle_input(mask: Binding) -> bool:
    """`text_padding_mask` has nothing to hide in a function that ignores its `text`."""
    frame, stem = mask.frame, _MASK_SUFFIX.sub("", mask.name)
    subjects = [
        value
        for name, value in frame.variables.items()
        if "mask" not in name and f"{name}_".startswith(f"{stem}_")
    ]
    return bool(subjects) and all(
        any(_is_parameter_of(frame, binding) for binding in subject.bindings)
        and not any(frame in user.frame.stack() for user in subject.users)
        for subject in subjects
    )


def _is_parameter_of(frame: Frame, binding: Binding) -> bool:
    return binding.frame is frame and isinstance(binding.node, cst.Param)


def _stored_triangles(visit: _Visit) -> Iterator[_Dropped]:
    """The causal masks that the constructor keeps, and that no code reads."""
    owner, outline = visit.value.frame.receiver, visit.value.frame.definition.outline
    for name, value in owner.attributes.items() if isinstance(owner, Instance) else ():
        binding = next((b for b in value.bindings if b.name == name), None)
        if binding is None or "mask" not in name or not mask_of(visit, value).is_positional:
            continue
        is_read = re.search(rf"\.\s*{name}\b(?!\s*[:=][^=])|getattr", outline.code)
        if not is_read and all(use.op == "stored" for use in fates.uses_of(value)):
            yield _Dropped(binding, value)


def _masks_in(visit: _Visit, frame: Frame) -> Iterator[_Dropped]:
    """The function's parameters that are named as masks, and its locals that are built as such."""
    seen = set()
    for value in visit.facts.named_in.get(frame, ()):
        for binding in value.bindings:
            if (
                binding.frame is not frame
                or binding.name in seen
                or not _hints_at_mask(binding.name)
            ):
                continue
            if isinstance(binding.node, cst.Param):
                is_mask = bool(_MASK_NAME.fullmatch(binding.name))
            else:
                is_local = isinstance(binding.node, cst.Name) and binding.name[0] != "_"
                is_mask = is_local and frame is visit.value.frame and _is_built_mask(visit, value)
            if is_mask:
                seen.add(binding.name)
                yield _Dropped(binding, value)


def _is_built_mask(visit: _Visit, value: Value) -> bool:
    if any(fates.uses_of(value)) or fates.excludes(value.guard.facts, visit.value.guard.facts):
        return False
    mask = mask_of(visit, value)
    return bool(mask.marks) or mask.is_positional


def _is_lost(visit: _Visit, dropped: _Dropped) -> bool:
    """Whether the mask is unused, or used only by an alternative to this attention."""
    call, (binding, mask) = visit.value, dropped
    # Behind `if mask is not None`, the code works on one arm of the choice.
    arms = dict.fromkeys([mask, *present(mask, call.guard.facts)])
    uses = [use for arm in arms for use in fates.uses_of(arm) if binding.frame in use.frame.stack()]
    if not all(fates.excludes(use.guard.facts, call.guard.facts) for use in uses):
        return _only_pools_the_result(visit, uses)
    if uses and not any(use.op in ("attention", "masked_fill", "add") for use in uses):
        return False
    if _is_overwritten(call, binding):
        return not uses
    if is_under_test_of(call, *(form for form in fates.forms_of(mask))):
        return False
    return not fates.may_be_used_unseen(visit.facts.run, mask, binding.frame, call.guard.facts)


def _only_pools_the_result(visit: _Visit, uses: list[Value]) -> bool:
    """Whether attention has no mask, although its own keys' padding is taken out of its result."""
    call = visit.value
    if not isinstance(call, AttentionCall) or call.kind == SDPA or _takes_masks(call):
        return False
    if any(use.op not in ("mul", "masked_fill", "sum") for use in uses):
        return False
    axes = batch_and_keys(Visit(call, visit.facts), CALLS[call.kind].attentions[0])
    return axes is not None and any(
        axes[1] in (visit.facts.shapes.of(use) or ()) and call in (ancestors(use) or ())
        for use in uses
        if any(forms.added_axes(link) for o in use.inputs() for link in forms.same_shaped(o))
    )


def _is_overwritten(call: Value, binding: Binding) -> bool:
    """Whether the parameter is set to None, on every path, before it is passed."""
    if not isinstance(call, AttentionCall) or call.frame is not binding.frame:
        return False
    now = call.variables.get(binding.name)
    if now is None or not is_none(now) or now.frame is not call.frame:
        return False
    is_passed = any(call.value_of(slot) is now for slot in _slots(call))
    return is_passed and not any(test.frame is call.frame for test in now.guard.tests)


def _has_room(visit: _Visit, dropped: _Dropped) -> bool:
    call = visit.value
    if isinstance(call, AttentionCall):
        is_from_caller = dropped.binding.frame in list(call.frame.stack())[1:]
        if is_from_caller and not _takes_masks(call):
            return False
        return any(_is_open(visit, call, a, dropped) for a in CALLS[call.kind].attentions)
    return dropped.binding.frame is call.frame and isinstance(dropped.binding.node, cst.Param)


def _takes_masks(call: AttentionCall) -> bool:
    return any(slot in call.named and not is_literal(call.named[slot]) for slot in _slots(call))


def _is_open(visit: _Visit, call: AttentionCall, attends: Attends, dropped: _Dropped) -> bool:
    """Whether one attention of a call has no mask of the kind that was dropped."""
    facts, name = call.guard.facts, dropped.binding.name
    if call.arguments.more_keywords or call.arguments.more_positional:
        return False
    hint = call.value_of(attends.causal)
    is_hinted = hint and constant(narrowed(hint, facts)) is not False
    has_own_slot = attends.padding and name.endswith("key_padding_mask")
    if (is_hinted or present(call.value_of(attends.mask), facts)) and not has_own_slot:
        return False
    side = name.partition("_")[0]
    has_sides = side in ("src", "tgt", "memory") and len(CALLS[call.kind].attentions) > 1
    if has_sides and not attends.mask.startswith(side):
        return False
    is_causal = _SAYS_CAUSAL.search(name) or mask_of(visit, dropped.mask).is_positional
    if is_causal:
        return attends.mask != "memory_mask"
    return not present(call.value_of(attends.padding or ""), facts)


def _pass_on(visits: list[_Visit], dropped: _Dropped) -> Fix | None:
    call, name = visits[0].value, dropped.binding.name
    if not isinstance(call, AttentionCall) or call.frame is not dropped.binding.frame:
        return None
    if call.variables.get(name) is not dropped.mask:
        return None
    masks = [(v, v.value.variables[name]) for v in visits if isinstance(v.value, AttentionCall)]
    given = [(visit, mask) for visit, mask in masks if not is_none(mask)]
    readings = {_reading(visit, call, name, mask) for visit, mask in given}
    if len(readings) != 1 or not (reading := readings.pop()):
        return None
    slot, is_inverted = reading
    code, old = code_of(call), call.named.get(slot)
    if old and not is_literal(old):
        return None
    text = name
    if is_inverted:
        optional = any(may_be_none(mask, visit.value.guard.facts) for visit, mask in masks)
        text = f"None if {name} is None else {name} == 0" if optional else f"{name} == 0"
    edits = code.set_argument(call.node, old.node if old else None, slot, text)
    return fix_from("unsafe", f"pass `{slot}={text}`", edits)


def _reading(
    visit: _Visit, call: AttentionCall, name: str, value: Value
) -> tuple[str, bool] | None:
    """The one parameter that the mask fits, and whether it must be negated on the way."""
    mask, attentions = mask_of(visit, value), CALLS[call.kind].attentions
    true_hides = call.kind != SDPA
    if not mask.is_known:
        is_torch_name = name in _slots(call) or (name == "key_padding_mask" and true_hides)
        if not is_torch_name or name == "mask" or (name not in _slots(call) and attentions[1:]):
            return None
        return name if name in _slots(call) else attentions[0].padding or "", False
    if len(attentions) > 1 and name not in _slots(call):
        return None
    is_inverted = mask.is_inverted(true_hides)
    if mask.is_additive == is_inverted and (is_inverted or mask.dtype != "bool"):
        return None
    if mask.is_positional and not mask.marks:
        slot = attentions[0].mask
    elif attentions[0].padding and forms.padding_rank(visit.facts.masks, value) == 2:
        slot = attentions[0].padding
    else:
        return None
    return name if len(attentions) > 1 else slot, is_inverted
