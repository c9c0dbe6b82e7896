"""ATN305: a mask whose rows run head by head, where torch reads them sample by sample."""

import re
from collections.abc import Iterator
from itertools import islice

import libcst as cst

from attnlint.analysis import operations as ops
from attnlint.analysis.callers import Visit
from attnlint.analysis.conditions import integer
from attnlint.analysis.evidence import Reason
from attnlint.analysis.facts import Facts
from attnlint.analysis.graph import AttentionCall, Value
from attnlint.analysis.masks import fates
from attnlint.analysis.masks.tiling import head_major_tiling, interleaved_heads, last_tiling
from attnlint.analysis.nullness import present
from attnlint.analysis.settings import head_counts
from attnlint.analysis.signatures import CALLS, SDPA, Attends
from attnlint.analysis.sites import FileFacts
from attnlint.checks.mask_shapes import batch_and_keys
from attnlint.checks.mask_slots import visits_with_mask
from attnlint.checks.reporting import code_of, finding, fix_from
from attnlint.findings import Edit, Finding

_REPEATED_BY_HEADS = re.compile(r"repeat\s*\(\s*[\w.]*head\w*\s*,\s*1\s*,\s*1\s*\)")


def tiled_mask(file: FileFacts) -> Iterator[Finding]:
    for site in file.module_sites:
        for attends in CALLS[site.visits[0].value.kind].attentions:
            found = (_in_visit(visit, attends) for visit in visits_with_mask(site, attends.mask))
            yield from islice(filter(None, found), 1)
    if file.outline.source.holds("key_padding_mask"):
        wrappers = file.sites(file.runs_matching(_REPEATED_BY_HEADS), _wrapper_calls)
        yield from filter(None, (_in_wrapper(wrapper.visits[0]) for wrapper in wrappers))


def _in_visit(visit: Visit[AttentionCall], attends: Attends) -> Finding | None:
    call = visit.value
    for mask in filter(last_tiling, present(call.value_of(attends.mask), call.guard.facts)):
        shapes, heads, axes = visit.facts.shapes, head_counts(call), batch_and_keys(visit, attends)
        if tiling := head_major_tiling(shapes, mask, heads):
            return _by_sample(call, tiling)
        if tiling := interleaved_heads(shapes, mask, heads, axes[0] if axes else None):
            return _finding(call, tiling, "the bias of another head", "repeat(batch, 1, 1)", None)
    return None


def _wrapper_calls(facts: Facts) -> Iterator[Value]:
    """Calls of unknown code that takes its masks under torch's names, as MMCV's wrapper does."""
    for value in facts.run.values:
        if value.op == "call" and {"attn_mask", "key_padding_mask"} <= {*value.arguments.keywords}:
            yield value


def _in_wrapper(visit: Visit[Value]) -> Finding | None:
    for mask in present(visit.value.arguments.get(None, "attn_mask"), visit.value.guard.facts):
        if tiling := head_major_tiling(visit.facts.shapes, mask, ()):
            return _by_sample(visit.value, tiling)
    return None


def _by_sample(call: Value, tiling: Value) -> Finding:
    remedy = "repeat_interleave(heads, dim=0)"
    return _finding(call, tiling, "the mask of another sample", remedy, _interleaved(tiling))


def _finding(
    call: Value, tiling: Value, got: str, remedy: str, edits: list[Edit] | None
) -> Finding:
    return finding(
        "mask-shape",
        call,
        "the mask is tiled head by head, but torch wants each sample's heads side by side",
        f"most heads get {got}",
        [Reason.at(tiling, "it is tiled by `{code}`")],
        fix_from("unsafe", f"tile it with `{remedy}`", edits),
        f"tile it with `{remedy}`",
    )


def _interleaved(tiling: Value) -> list[Edit] | None:
    """Rewrite `.repeat(heads, 1, 1)`, which must feed nothing but torch's attention."""
    counts = ops.listed(tiling.arguments, 1) or []
    if [integer(count) for count in counts[1:]] != [1, 1]:
        return None
    if not all(
        isinstance(use, AttentionCall) and use.kind != SDPA for use in fates.uses_of(tiling)
    ):
        return None
    code = code_of(tiling)
    match tiling.node:
        case cst.Call(cst.Attribute(_, cst.Name("repeat" | "tile") as method), [heads, _, last]):
            start = code.definition.span(heads.value, parentheses=True)[1]
            end = code.definition.span(last.value, parentheses=True)[1]
            if "#" not in code.source.text[start:end]:
                return [code.replace(method, "repeat_interleave"), code.edit(start, end, ", dim=0")]
    return None
