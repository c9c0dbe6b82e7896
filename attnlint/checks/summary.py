"""What is known of each attention call, for `attnlint sites`."""

from collections.abc import Iterator
from functools import partial
from typing import Literal

from attnlint.analysis.callers import Visit
from attnlint.analysis.graph import AttentionCall, Value
from attnlint.analysis.layouts import agreed_flag
from attnlint.analysis.manual.candidates import units_with_attention
from attnlint.analysis.masks.cells import Mask
from attnlint.analysis.nullness import present
from attnlint.analysis.signatures import CALLS, LAYERS
from attnlint.analysis.sites import FileFacts, Site, anchor, attention_softmaxes
from attnlint.analysis.weights import weights_use
from attnlint.checks.layouts import input_layout
from attnlint.checks.mask_access import mask_in, mask_of, settles
from attnlint.checks.reporting import callee_name, code_of
from attnlint.findings import SiteSummary

_Kind = Literal["mha", "layer", "sdpa", "manual"]


def summaries(file: FileFacts) -> Iterator[SiteSummary]:
    direct = {site.node for site in file.module_sites}
    delegating = file.sites(
        file.module_runs, lambda facts: (call for call in facts.run.calls if _is_torch_call(call))
    )
    yield from map(_of_module, file.module_sites)
    yield from (_of_module(site) for site in delegating if site.node not in direct)
    yield from map(_of_sdpa, file.sdpa_sites)
    runs = file.runs_of(units_with_attention(file.outline))
    yield from map(_of_manual, file.sites(runs, attention_softmaxes))


def _of_module(site: Site[AttentionCall]) -> SiteSummary:
    visits = site.contexts(_has_known_layout) or site.visits
    flags = {flag.batch_first if (flag := agreed_flag(v.value)) else None for v in visits}
    layouts = {found.batch_first for v in visits if (found := input_layout(v.facts, v.value))}
    batch_first = flags.pop() if len(flags) == 1 else None
    layout = layouts.pop() if len(layouts) == 1 else None
    kind: _Kind = "layer" if site.visits[0].value.kind in LAYERS else "mha"
    summary = _summary(site.visits[0].value, kind, dict(_masks(site)))
    facts = {"batch_first": batch_first, "input layout": layout}
    return summary._replace(
        batch_first=batch_first,
        input_layout=None if layout is None else "batch-first" if layout else "sequence-first",
        weights=use.kind if (use := weights_use(site)) else None,
        unknown=(*summary.unknown, *(what for what, known in facts.items() if known is None)),
    )


def _has_known_layout(visit: Visit[AttentionCall]) -> bool:
    return bool(agreed_flag(visit.value) and input_layout(visit.facts, visit.value))


def _of_sdpa(site: Site[AttentionCall]) -> SiteSummary:
    return _summary(site.visits[0].value, "sdpa", dict(_masks(site)))


def _of_manual(site: Site[Value]) -> SiteSummary:
    """Its masks go by the code that is handed to `masked_fill`."""
    masks: dict[str, str] = {}
    for visit in site.visits:
        for fill in reversed(visit.facts.softmaxes[visit.value].fills):
            mask = fill.arguments.operand(1, "mask")
            if mask and mask.node:
                meaning = _in_words(mask_of(Visit(fill, visit.facts), mask.value))
                masks.setdefault(code_of(fill).quote(mask.node), meaning)
    return _summary(site.visits[0].value, "manual", masks)


def _is_torch_call(call: AttentionCall) -> bool:
    """A stack of the user's layers is torch's; a Layer whose `forward` is replaced is not."""
    return call.delegates and (bool(call.named) or call.kind not in LAYERS)


def _summary(call: Value, kind: _Kind, masks: dict[str, str]) -> SiteSummary:
    frame, node = anchor(call)
    unknown = tuple(name for name, meaning in masks.items() if meaning == "unknown")
    place = code_of(frame).place(node)
    return SiteSummary(place, kind, callee_name(call), None, None, masks, None, unknown)


def _masks(site: Site[AttentionCall]) -> Iterator[tuple[str, str]]:
    for attends in CALLS[site.visits[0].value.kind].attentions:
        for slot in filter(None, (attends.mask, attends.padding)):
            visits = site.contexts(partial(settles, slot=slot))
            given = [v for v in visits if present(v.value.value_of(slot), v.value.guard.facts)]
            if meanings := dict.fromkeys(_in_words(mask_in(visit, slot)) for visit in given):
                yield slot, "; or ".join(meanings)


def _in_words(mask: Mask) -> str:
    if mask.learned:
        return "a learned bias"
    past, future = mask.is_set(offset=-1), mask.is_set(offset=1)
    places = (
        ["the future" if future else "the past"]
        if None not in (past, future) and past != future
        else []
    )
    places += {"padding": ["padding"], "tokens": ["real tokens"], None: []}[mask.marks]
    value = "-inf" if mask.is_additive else "True" if mask.dtype == "bool" else "1"
    return f"{value} at {' and '.join(places)}" if places else "unknown"
