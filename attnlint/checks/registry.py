"""Every check, with the rules that it can report."""

from collections.abc import Callable, Iterable
from functools import cache

from attnlint.analysis.sites import FileFacts
from attnlint.catalog import Rule
from attnlint.checks import (
    bad_calls,
    causal_hints,
    dropped_masks,
    fast_path,
    head_counts,
    initialisation,
    inverted_fills,
    keys,
    layouts,
    mask_shapes,
    mask_slots,
    mask_values,
    padding_masks,
    pairs,
    tiled_masks,
    unmasked_memory,
    unpacking,
)
from attnlint.checks.constant_softmax import constant_softmax
from attnlint.checks.ineffective_masks import ineffective_mask
from attnlint.checks.scales import wrong_scale
from attnlint.checks.scrambled_heads import scrambled_heads
from attnlint.checks.sdpa_dropout import sdpa_dropout_in_eval
from attnlint.checks.softmax_dim import wrong_softmax_dim
from attnlint.checks.unused_weights import unused_weights
from attnlint.findings import Finding

Check = Callable[[FileFacts], Iterable[Finding]]

CHECKS: dict[Check, tuple[str, ...]] = {
    pairs.tuple_as_tensor: ("tuple-as-tensor",),
    unpacking.bad_unpack: ("bad-unpack",),
    pairs.weights_are_none: ("weights-are-none",),
    bad_calls.bad_call: ("bad-call",),
    unused_weights: ("unused-weights",),
    padding_masks.inverted_padding_mask: ("inverted-padding-mask",),
    mask_values.mask_values: ("inverted-attn-mask", "non-additive-mask"),
    inverted_fills.inverted_fill: ("inverted-attn-mask",),
    inverted_fills.added_switch: ("non-additive-mask",),
    mask_slots.mask_in_wrong_slot: ("mask-in-wrong-slot",),
    mask_shapes.mask_shape: ("mask-shape",),
    tiled_masks.tiled_mask: ("mask-shape",),
    dropped_masks.dropped_mask: ("dropped-mask",),
    unmasked_memory.unmasked_memory: ("dropped-mask",),
    causal_hints.causal_hints: ("causal-with-mask", "causal-without-mask"),
    fast_path.fast_path_divergence: ("fast-path-divergence",),
    layouts.layouts: ("mixed-batch-first", "layout-mismatch"),
    keys.single_token_attention: ("single-token-attention",),
    keys.key_value_mismatch: ("key-value-mismatch",),
    layouts.sequence_first: ("sequence-first",),
    initialisation.init_overwrites_in_proj: ("init-overwrites-in-proj",),
    initialisation.init_skips_in_proj: ("init-skips-in-proj",),
    head_counts.heads_do_not_divide: ("heads-do-not-divide",),
    constant_softmax: ("single-token-attention",),
    wrong_scale: ("wrong-scale",),
    scrambled_heads: ("scrambled-heads",),
    wrong_softmax_dim: ("wrong-softmax-dim",),
    ineffective_mask: ("ineffective-mask",),
    sdpa_dropout_in_eval: ("sdpa-dropout-in-eval",),
}


@cache
def checks_for(rules: frozenset[Rule]) -> list[Check]:
    names = {rule.name for rule in rules}
    return [check for check, reported in CHECKS.items() if not names.isdisjoint(reported)]
