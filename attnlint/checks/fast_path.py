"""ATN309: an encoder layer whose fused inference kernel computes something else."""

from collections.abc import Iterator

from attnlint.analysis.callers import Visit
from attnlint.analysis.conditions import Facts, constant, integer, options
from attnlint.analysis.evidence import Reason
from attnlint.analysis.graph import AttentionCall, Class, External, Instance, Value
from attnlint.analysis.layouts import flag_of
from attnlint.analysis.signatures import CALLS, ENCODER, ENCODER_LAYER, TRANSFORMER
from attnlint.analysis.sites import FileFacts, Site
from attnlint.checks.mask_access import mask_in
from attnlint.checks.mask_slots import visits_with_mask
from attnlint.checks.reporting import argument_name, callee_name, finding
from attnlint.findings import Finding

_BLOCKS = ("_sa_block", "_ff_block")
_WAY_OUT = "call `torch.backends.mha.set_fastpath_enabled(False)`"


def fast_path_divergence(file: FileFacts) -> Iterator[Finding]:
    for site in file.module_sites:
        if site.visits[0].value.kind in (ENCODER_LAYER, ENCODER, TRANSFORMER):
            found = _skipped_override(site) or _misread_bias(site)
            if found and not file.analyzer.project.files_mentioning("set_fastpath_enabled"):
                yield found


def _layers(module: Value | None, facts: Facts) -> Iterator[Instance]:
    for option in options(module, facts) if module else ():
        if not isinstance(option, Instance):
            continue
        if option.kind == ENCODER_LAYER:
            yield option
        elif option.contents:
            yield from (x for held in option.contents.inputs() for x in _layers(held, facts))
        else:
            part = option.attributes.get("layers") or option.attributes.get("encoder")
            yield from _layers(part, facts)


def _fused_layers(visit: Visit[AttentionCall]) -> list[Instance]:
    """The layers of a call that meet every condition of the fused kernel that shows in code."""
    facts = visit.value.guard.facts
    return [layer for layer in _layers(visit.value.module, facts) if _may_fuse(layer, facts)]


def _may_fuse(layer: Instance, facts: Facts) -> bool:
    attention = layer.attributes.get("self_attn")
    flag = flag_of(attention, facts) if attention else None
    if flag is None or not flag.batch_first or layer.constructor is None:
        return False
    given = {name: operand.value for name, operand in layer.constructor.named.items()}
    has_odd_heads = (integer(given.get("nhead")) or 0) % 2
    if has_odd_heads or constant(given.get("bias")) is False:
        return False
    return (
        _is_fusable(given.get("activation")) and "activation_relu_or_gelu" not in layer.attributes
    )


def _is_fusable(activation: Value | None) -> bool:
    if isinstance(activation, Instance):
        return activation.kind in ("ReLU", "GELU")
    if isinstance(activation, External):
        return activation.name.endswith(("functional.relu", "functional.gelu"))
    return activation is None or activation.op == "input" or constant(activation, str) is not None


def _overrides(layer: Instance) -> list[str]:
    classes = [c for c in (layer.cls and layer.cls.lineage) or () if isinstance(c, Class)]
    own = {member.name for c in classes for member in c.definition.members if not c.nested}
    own.update(name for c in classes if c.nested for name in c.namespace)
    return [name for name in _BLOCKS if name in own or name in layer.attributes]


def _skipped_override(site: Site[AttentionCall]) -> Finding | None:
    def settled(visit: Visit[AttentionCall]) -> bool:
        layers = _layers(visit.value.module, visit.value.guard.facts)
        return bool(_fused_layers(visit)) or not any(map(_overrides, layers))

    for visit in site.contexts(settled):
        for layer in _fused_layers(visit):
            if names := _overrides(layer):
                return finding(
                    "fast-path-divergence",
                    visit.value,
                    f"`{callee_name(visit.value)}` overrides `{names[0]}`, which the fused "
                    "inference kernel never calls",
                    "inference computes something other than training",
                    [Reason.at(layer, "the layer is batch-first, so it takes that kernel")],
                    advice=f"override `forward` as well, or {_WAY_OUT}",
                )
    return None


def _misread_bias(site: Site[AttentionCall]) -> Finding | None:
    source = CALLS[site.visits[0].value.kind].attentions[0]
    for slot in (source.mask, source.padding or ""):
        for visit in visits_with_mask(site, slot):
            mask = mask_in(visit, slot)
            if mask.is_bias and _fused_layers(visit):
                return finding(
                    "fast-path-divergence",
                    visit.value,
                    f"`{argument_name(visit.value, slot)}` is a bias, but the fused inference "
                    "kernel blocks every entry that is not zero",
                    "inference computes something other than training, or gives NaN",
                    mask.reasons,
                    advice=f"build the block from `nn.MultiheadAttention`, or {_WAY_OUT}",
                )
    return None
