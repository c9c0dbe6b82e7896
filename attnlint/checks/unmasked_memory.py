"""ATN306: attention over a sequence whose padding an earlier attention was told about."""

from collections.abc import Iterator

import libcst as cst

from attnlint.analysis import operations as ops
from attnlint.analysis.callers import Visit
from attnlint.analysis.conditions import constant
from attnlint.analysis.evidence import Reason
from attnlint.analysis.graph import AttentionCall, Input
from attnlint.analysis.nullness import present
from attnlint.analysis.sequences import ancestors
from attnlint.analysis.signatures import CALLS, TRANSFORMER, Attends
from attnlint.analysis.sites import FileFacts
from attnlint.checks.keys import key_axis
from attnlint.checks.reporting import argument_name, code_of, finding, fix_from, is_literal
from attnlint.findings import Edit, Finding
from attnlint.project.syntax import walk

_Visit = Visit[AttentionCall]


def unmasked_memory(file: FileFacts) -> Iterator[Finding]:
    for site in file.module_sites if file.outline.source.holds("mask") else ():
        attends = CALLS[site.visits[0].value.kind].attentions[-1]
        for visit in site.contexts(lambda visit: not _hangs_on_callers(visit)):
            if _is_unmasked(visit.value, attends) and (padded := _padded_by(visit, attends)):
                yield _finding(visit.value, attends, *padded)
                break


def _is_unmasked(call: AttentionCall, attends: Attends) -> bool:
    if call.arguments.more_keywords or call.arguments.more_positional:
        return False
    if attends.causal in call.named and constant(call.value_of(attends.causal)) is not False:
        return False
    if call.value_of(attends.key) is call.value_of(attends.query):
        return False
    slots = (attends.mask, attends.padding or "")
    return not any(present(call.value_of(slot), call.guard.facts) for slot in slots)


def _hangs_on_callers(visit: _Visit) -> bool:
    """Whether the memory is a parameter of a decoder, whose caller may have run the encoder."""
    call, attends = visit.value, CALLS[visit.value.kind].attentions[-1]
    if visit.hops or call.kind == TRANSFORMER or not _is_unmasked(call, attends):
        return False
    return isinstance(call.value_of(attends.key), Input)


def _padded_by(visit: _Visit, attends: Attends) -> tuple[AttentionCall, str] | None:
    """The call that masked the padding of this call's keys, and the parameter that it used."""
    call, facts = visit.value, visit.value.guard.facts
    if call.kind == TRANSFORMER:
        slot = "src_key_padding_mask"
        return (call, slot) if present(call.value_of(slot), facts) else None
    key = call.value_of(attends.key)
    links = (ancestors(key) if key else None) or []
    for earlier in links:
        if not isinstance(earlier, AttentionCall):
            continue
        own = CALLS[earlier.kind].attentions[0]
        if not own.padding or not present(earlier.value_of(own.padding), facts):
            continue
        keys = key_axis(visit, attends.key)
        if keys and keys is key_axis(Visit(earlier, visit.facts), own.key) and not keys.is_one:
            between = links[: links.index(earlier)]
            if not any(link.op in ("masked_fill", "getitem", *ops.REDUCTIONS) for link in between):
                return earlier, own.padding
    return None


def _finding(call: AttentionCall, attends: Attends, earlier: AttentionCall, slot: str) -> Finding:
    mask, wanted = argument_name(earlier, slot), attends.padding or ""
    return finding(
        "dropped-mask",
        call,
        f"`{argument_name(call, attends.key)}` is padded, but `{wanted}` is not passed",
        "attention reads the padded positions, so a result depends on the rest of its batch",
        [Reason.at(earlier, f"its padding is `{mask}`")] if earlier is not call else (),
        fix_from("unsafe", f"pass `{wanted}={mask}`", _same_mask(call, wanted, earlier, slot)),
        f"pass the source's padding mask as `{wanted}`",
    )


def _same_mask(
    call: AttentionCall, wanted: str, earlier: AttentionCall, slot: str
) -> list[Edit] | None:
    """Write the earlier argument again, if its names still mean the same."""
    node, old = earlier.named[slot].node, call.named.get(wanted)
    if node is None or earlier.frame is not call.frame or (old and not is_literal(old)):
        return None
    code = code_of(call)
    if code.reusable(node, "padding")[0] != code.atom(node):
        return None
    names = (part.value for part in walk(node) if isinstance(part, cst.Name))
    if any(earlier.variables.get(name) is not call.variables.get(name) for name in names):
        return None
    return code.set_argument(call.node, old.node if old else None, wanted, code.text(node))
