"""ATN104: a constructor, a call or a read that torch rejects."""

import re
from collections.abc import Iterator, Sequence

import libcst as cst

from attnlint.analysis.callers import Visit
from attnlint.analysis.facts import Facts
from attnlint.analysis.graph import Arguments, AttentionCall, Constructor, Instance, Value, Weight
from attnlint.analysis.operations import INITIALISERS
from attnlint.analysis.settings import default_number
from attnlint.analysis.signatures import ATTENTION_MODULES, CALLS, CONSTRUCTORS, MHA, SDPA
from attnlint.analysis.sites import FileFacts
from attnlint.analysis.uses import other_callees, tensor_uses
from attnlint.checks.reporting import callee_name, code_of, finding, fix_from
from attnlint.findings import Finding, Fix

# Names for one thing. Each torch class has at most one of a group, or else there is no fix.
_SYNONYMS = [
    group.split()
    for group in (
        "mask attn_mask src_mask tgt_mask memory_mask",
        "padding_mask key_padding_mask src_key_padding_mask tgt_key_padding_mask "
        "memory_key_padding_mask src_padding_mask",
        "causal is_causal src_is_causal tgt_is_causal memory_is_causal",
        "embed_dim d_model embedding_dim embed_size hidden_size",
        "num_heads nhead n_head n_heads nheads num_head heads",
        "num_layers n_layers nlayers num_encoder_layers num_decoder_layers",
        "dim_feedforward d_ff dim_ff",
        "dropout dropout_p dropout_rate",
        "query q",
        "key k",
        "value v",
    )
]
_SIDES = ("src", "tgt", "memory")
_ODD_SDPA_KEYWORD = re.compile(
    rf"{SDPA}\s*\((?:[^()]|\([^()]*\))*?\b(?!(?:{'|'.join(CALLS[SDPA].parameters)})\b)\w+\s*=[^=]"
)
_PACKED_WEIGHT = re.compile(r"in_proj_weight\b")
_KNOWS_OF_NONE = re.compile(
    r"_qkv_same_embed_dim|q_proj_weight|in_proj_weight\s+is\b|\bkdim\s*[=!]="
)


def bad_call(file: FileFacts) -> Iterator[Finding]:
    for site in (*file.module_sites, *file.sdpa_sites_near(_ODD_SDPA_KEYWORD)):
        found = [_bad_arguments(visit) for visit in site.visits]
        if found[0] and all(found) and not any(map(_may_call_another, site.visits)):
            yield found[0]
    constructors = {constructor.node: constructor for _, _, constructor in built_here(file)}
    for constructor in constructors.values():
        at, parameters = constructor_place(constructor), CONSTRUCTORS[constructor.kind]
        if unknown := _unknown_keyword(at, constructor.kind, constructor.arguments, parameters):
            yield unknown
    yield from _missing_weights(file)


def built_here(file: FileFacts) -> Iterator[tuple[Facts, Instance, Constructor]]:
    """The attention modules whose constructor call is in this file."""
    for facts in file.module_runs:
        for module in facts.run.instances:
            built = module.constructor
            if built is None or built.frame.definition.outline is not file.outline:
                continue
            if built.kind == module.kind and module.kind in ATTENTION_MODULES:
                yield facts, module, built


def constructor_place(constructor: Constructor) -> Value:
    """A stand-in for the call, which for a subclass is not where the instance was made."""
    place = Value()
    place.frame, place.node = constructor.frame, constructor.node
    return place


def _may_call_another(visit: Visit[AttentionCall]) -> bool:
    """Where the module depends on a branch, these arguments may be meant for the other one."""
    return any(fact.op != "repeats" for fact in visit.value.guard.facts) and bool(
        other_callees(visit)
    )


def _bad_arguments(visit: Visit[AttentionCall]) -> Finding | None:
    call = visit.value
    signature, arguments = CALLS[call.kind], call.arguments
    if unknown := _unknown_keyword(call, call.kind, arguments, signature.parameters):
        return unknown
    missing = [name for name in signature.data if name not in call.named]
    if arguments.more_keywords or arguments.more_positional or not missing or not call.named:
        return None
    listed = " and ".join(f"`{name}`" for name in missing)
    return finding(
        "bad-call",
        call,
        f"`{callee_name(call)}` calls `{call.kind}` without {listed}",
        "it raises a TypeError",
        fix=_repeat_last(call, missing),
        advice=f"pass {listed}",
    )


def _repeat_last(call: AttentionCall, missing: list[str]) -> Fix | None:
    """A lone query means self-attention, and a lone key is the value too."""
    if call.kind != MHA or missing not in (["key", "value"], ["value"]):
        return None
    last = "query" if "key" in missing else "key"
    node, code = call.named[last].node if last in call.named else None, code_of(call)
    if node is None or any("mask" in name for name in call.named[last].value.names()):
        return None
    first, later = code.reusable(node, last)
    keywords = last in call.arguments.keywords
    added = "".join(f", {name}={later}" if keywords else f", {later}" for name in missing)
    if node.lpar:
        return None
    return fix_from(
        "unsafe",
        f"pass `{code.quote(node)}` as {' and '.join(missing)} too",
        [code.replace(node, first + added)],
    )


def _unknown_keyword(
    at: Value, kind: str, arguments: Arguments, parameters: Sequence[str]
) -> Finding | None:
    keyword = next((name for name in arguments.keywords if name not in parameters), None)
    if keyword is None:
        return None
    meant = _counterpart(keyword, parameters)
    node, edit = arguments.keywords[keyword].node, None
    if meant and meant not in arguments.by_name(parameters) and isinstance(at.node, cst.Call):
        code = code_of(at)
        edit = code.rename_argument(at.node, node, meant, code.text(node)) if node else None
    return finding(
        "bad-call",
        at,
        f"`{kind}` has no parameter `{keyword}`"
        + (" here" if isinstance(at, AttentionCall) else ""),
        "it raises a TypeError",
        fix=fix_from("unsafe", f"call it `{meant}`", [edit]),
        advice=f"it takes {', '.join(parameters)}",
    )


def _counterpart(keyword: str, parameters: Sequence[str]) -> str | None:
    group = next((names for names in _SYNONYMS if keyword in names), [])
    found = [name for name in group if name in parameters]
    sides = {name.partition("_")[0] for name in (keyword, *found)}.intersection(_SIDES)
    return found[0] if len(found) == 1 and len(sides) <= 1 else None


def _missing_weights(file: FileFacts) -> Iterator[Finding]:
    def reads(facts: Facts) -> Iterator[Value]:
        for module in facts.run.instances:
            weight = module.attributes.get("in_proj_weight")
            if isinstance(weight, Weight) and _has_separate_projections(file, module):
                yield from (user for user, _ in tensor_uses(weight))
                yield from (user for user in weight.users if f"{user.op}_" in INITIALISERS)

    holds = file.outline.source.holds
    if not holds("in_proj_weight") or not (holds("kdim") or holds("vdim")):
        return
    for site in file.sites(file.runs_matching(_PACKED_WEIGHT), reads):
        code = site.frame.definition.code
        if _PACKED_WEIGHT.search(code) and not _KNOWS_OF_NONE.search(code):
            yield finding(
                "bad-call",
                site.visits[0].value,
                "`in_proj_weight` is None, because `kdim` or `vdim` differs from the width",
                "it raises",
                advice="use `q_proj_weight`, `k_proj_weight` and `v_proj_weight`",
            )


def _has_separate_projections(file: FileFacts, module: Instance) -> bool:
    named = module.constructor.named if module.constructor else {}
    width, *others = (
        default_number(file.analyzer, named[name].value) if name in named else None
        for name in ("embed_dim", "kdim", "vdim")
    )
    return width is not None and any(other not in (None, width) for other in others)
