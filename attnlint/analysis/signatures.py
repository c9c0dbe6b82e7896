"""Torch's constructors and calls, with their parameters in positional order."""

import re
from functools import cache
from typing import NamedTuple

MHA = "MultiheadAttention"
FUNCTIONAL = "multi_head_attention_forward"
SDPA = "scaled_dot_product_attention"
ENCODER_LAYER = "TransformerEncoderLayer"
DECODER_LAYER = "TransformerDecoderLayer"
ENCODER = "TransformerEncoder"
DECODER = "TransformerDecoder"
TRANSFORMER = "Transformer"

LAYERS = (ENCODER_LAYER, DECODER_LAYER, ENCODER, DECODER, TRANSFORMER)
ATTENTION_MODULES = (MHA, *LAYERS)
RETURNS_PAIR = (MHA, FUNCTIONAL)
RECURRENT = ("LSTM", "GRU", "RNN")
BUILT_FROM_SIZES = (MHA, ENCODER_LAYER, DECODER_LAYER, TRANSFORMER)
"""They take a width, a number of heads and `batch_first`. The stacks take a layer instead."""


def _names(text: str) -> tuple[str, ...]:
    return tuple(text.split())


_LAYER = _names(
    "d_model nhead dim_feedforward dropout activation layer_norm_eps batch_first norm_first bias "
    "device dtype"
)
_GATED = _names("input_size hidden_size num_layers bias batch_first dropout bidirectional")
_CONVOLUTION = _names("in_channels out_channels kernel_size")

CONSTRUCTORS: dict[str, tuple[str, ...]] = {
    MHA: _names(
        "embed_dim num_heads dropout bias add_bias_kv add_zero_attn kdim vdim batch_first device "
        "dtype"
    ),
    ENCODER_LAYER: _LAYER,
    DECODER_LAYER: _LAYER,
    ENCODER: _names("encoder_layer num_layers norm enable_nested_tensor mask_check"),
    DECODER: _names("decoder_layer num_layers norm"),
    TRANSFORMER: _names(
        "d_model nhead num_encoder_layers num_decoder_layers dim_feedforward dropout activation "
        "custom_encoder custom_decoder layer_norm_eps batch_first norm_first bias device dtype"
    ),
    "LSTM": _GATED,
    "GRU": _GATED,
    "RNN": _names(
        "input_size hidden_size num_layers nonlinearity bias batch_first dropout bidirectional"
    ),
    "Linear": _names("in_features out_features bias"),
    "Embedding": _names("num_embeddings embedding_dim padding_idx"),
    "Conv1d": _CONVOLUTION,
    "Conv2d": _CONVOLUTION,
    "Conv3d": _CONVOLUTION,
    "Dropout": _names("p inplace"),
    "LayerNorm": _names("normalized_shape"),
    "GELU": _names("approximate"),
}


class Attends(NamedTuple):
    """One attention inside a call, by the names of the parameters that feed it."""

    query: str
    key: str
    mask: str
    padding: str | None
    causal: str


class Signature(NamedTuple):
    parameters: tuple[str, ...]
    data: tuple[str, ...]
    """The required tensors, whose layout `batch_first` decides."""
    result: str
    """The parameter whose shape the output has."""
    attentions: tuple[Attends, ...]


_QKV = ("query", "key", "value")
_PLAIN = (Attends("query", "key", "attn_mask", "key_padding_mask", "is_causal"),)
_TARGET = Attends("tgt", "tgt", "tgt_mask", "tgt_key_padding_mask", "tgt_is_causal")
_MEMORY = Attends("tgt", "memory", "memory_mask", "memory_key_padding_mask", "memory_is_causal")
_SOURCE = Attends("src", "src", "src_mask", "src_key_padding_mask", "is_causal")
_DECODER = Signature(
    _names(
        "tgt memory tgt_mask memory_mask tgt_key_padding_mask memory_key_padding_mask "
        "tgt_is_causal memory_is_causal"
    ),
    ("tgt", "memory"),
    "tgt",
    (_TARGET, _MEMORY),
)

CALLS: dict[str, Signature] = {
    MHA: Signature(
        _names(
            "query key value key_padding_mask need_weights attn_mask average_attn_weights is_causal"
        ),
        _QKV,
        "query",
        _PLAIN,
    ),
    FUNCTIONAL: Signature(
        _names(
            "query key value embed_dim_to_check num_heads in_proj_weight in_proj_bias bias_k "
            "bias_v add_zero_attn dropout_p out_proj_weight out_proj_bias training "
            "key_padding_mask need_weights attn_mask use_separate_proj_weight q_proj_weight "
            "k_proj_weight v_proj_weight static_k static_v average_attn_weights is_causal"
        ),
        _QKV,
        "query",
        _PLAIN,
    ),
    SDPA: Signature(
        _names("query key value attn_mask dropout_p is_causal scale enable_gqa"),
        _QKV,
        "query",
        (_PLAIN[0]._replace(padding=None),),
    ),
    ENCODER_LAYER: Signature(
        _names("src src_mask src_key_padding_mask is_causal"), ("src",), "src", (_SOURCE,)
    ),
    ENCODER: Signature(
        _names("src mask src_key_padding_mask is_causal"),
        ("src",),
        "src",
        (_SOURCE._replace(mask="mask"),),
    ),
    DECODER_LAYER: _DECODER,
    DECODER: _DECODER,
    TRANSFORMER: Signature(
        _names(
            "src tgt src_mask tgt_mask memory_mask src_key_padding_mask tgt_key_padding_mask "
            "memory_key_padding_mask src_is_causal tgt_is_causal memory_is_causal"
        ),
        ("src", "tgt"),
        "tgt",
        (_SOURCE._replace(causal="src_is_causal"), _TARGET, _MEMORY._replace(key="src")),
    ),
}

_SPELLINGS = re.compile(
    r"^torch\.(?:nn\.modules(?:\.[a-z_]+)?|nn\.parameter"
    r"|(?:ao\.)?nn\.quantizable(?:\.modules(?:\.[a-z]+)?)?)\.(?=[A-Z])"
)


@cache
def canonical(name: str) -> str:
    """`torch.nn.modules.activation.ReLU` and its like become `torch.nn.ReLU`."""
    return _SPELLINGS.sub("torch.nn.", name)
