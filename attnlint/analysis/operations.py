"""Tensor operations and modules, grouped by what they do to axes."""

import re
from collections.abc import Sequence
from functools import cache

from attnlint.analysis.conditions import constant, integer
from attnlint.analysis.graph import Arguments, Instance, Items, Operation, Value


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


# The same numbers, perhaps in another type or place.
CASTS = _set(
    "to type type_as float double half bfloat16 long int short byte bool cuda cpu contiguous clone "
    "detach requires_grad astype numpy from_numpy as_tensor tensor Variable Parameter Buffer "
    "pin_memory copy"
)
FILLED_LIKE = _set("zeros_like ones_like full_like empty_like rand_like randn_like")
POINTWISE = (
    CASTS
    | FILLED_LIKE
    | _set(
        "relu relu6 gelu silu elu selu celu mish leaky_relu hardswish hardtanh softplus sigmoid "
        "tanh exp log log1p sqrt rsqrt square abs sign sin cos neg invert logical_not bitwise_not "
        "clamp clip clamp_min clamp_max round floor ceil nan_to_num isnan isinf isfinite dropout "
        "drop_path reciprocal fill zero normal uniform"
    )
)
COMPARISONS = _set("eq ne lt le gt ge")
BROADCASTING = COMPARISONS | _set(
    "add sub mul div floordiv mod pow and or xor logical_and logical_or maximum minimum where "
    "masked_fill lerp"
)
# Same shape, but the last axes are special.
ON_LAST_AXES = _set("layer_norm rms_norm triu tril fill_diagonal")
# Same shape, with work along the axis `dim`.
ALONG_AXIS = _set("softmax log_softmax cumsum cumprod normalize flip roll")
REDUCTIONS = _set("sum mean amax amin prod std var norm logsumexp argmax argmin any all max min")
PERMUTATIONS = _set("transpose permute movedim t")
RESHAPES = _set("view reshape view_as reshape_as flatten unflatten")
TILINGS = _set("expand expand_as broadcast_to repeat tile repeat_interleave")
SPLITS = _set("chunk split unbind tensor_split")
PRODUCTS = _set("matmul bmm mm baddbmm einsum")
CREATIONS = _set("zeros ones empty rand randn full randint")
EINOPS = _set("rearrange einops.repeat einops.reduce")
INITIALISERS = _set(
    "normal_ uniform_ trunc_normal_ kaiming_normal_ kaiming_uniform_ orthogonal_ xavier_normal_ "
    "xavier_uniform_ lecun_normal_ variance_scaling_ sparse_ constant_ zeros_ ones_ zero_ fill_ "
    "eye_"
)
TENSOR_RESULTS = (
    (POINTWISE | BROADCASTING | ON_LAST_AXES | ALONG_AXIS | REDUCTIONS | PERMUTATIONS | RESHAPES)
    | (TILINGS | PRODUCTS | CREATIONS | EINOPS)
    | _set("cat stack unsqueeze squeeze arange linear pad setitem module output attention")
    | _set("generate_square_subsequent_mask pad_sequence")
)

POINTWISE_MODULES = _set(
    "Identity Dropout AlphaDropout ReLU ReLU6 GELU SiLU ELU SELU CELU Mish LeakyReLU PReLU Tanh "
    "Sigmoid Softplus Hardswish Hardsigmoid Hardtanh DropPath StochasticDepth"
)
# These work on each position's last axis alone.
FEATURE_MODULES = _set("Linear LazyLinear LayerNorm RMSNorm GLU Mlp")
_SPATIAL = re.compile(
    r"(?:Lazy)?(?:conv(?:_?transpose)?|(?:adaptive_?)?(?:avg|max)_?pool|batchnorm|instancenorm"
    r"|dropout)([123])d",
    re.IGNORECASE,
)

_MAY_BE_SHAPE = _set("attr size getitem builtins.list builtins.tuple")

ALIASES = {
    **dict.fromkeys(("concat", "concatenate"), "cat"),
    **dict.fromkeys(("swapaxes", "swapdims"), "transpose"),
    **dict.fromkeys(("divide", "true_divide"), "div"),
    **{f"new_{name}": name for name in ("zeros", "ones", "empty", "full")},
    "moveaxis": "movedim",
    "multiply": "mul",
    "subtract": "sub",
    "not_equal": "ne",
    "greater": "gt",
    "less": "lt",
    "expand_dims": "unsqueeze",
    "bitwise_and": "and",
    "bitwise_or": "or",
}


def kind_of(value: Value) -> str:
    """The operation's name, or for a module's call the name of its class."""
    if value.op == "module" and isinstance(value, Operation) and isinstance(value.callee, Instance):
        return value.callee.kind
    return value.op


def setting(value: Value, name: str) -> Value | None:
    """A constructor argument of the torch module that computed `value`."""
    module = value.callee if isinstance(value, Operation) else None
    return module.attributes.get(name) if isinstance(module, Instance) else None


@cache
def spatial_axes(kind: str) -> int | None:
    """How many axes follow batch and channels, for a convolution or a relative of one."""
    return int(match[1]) if (match := _SPATIAL.fullmatch(kind)) else None


def cuts_patches(value: Value) -> bool:
    """`F.unfold` or `nn.Unfold`, which unlike the tensor method take a batch of images."""
    return kind_of(value) in ("unfold", "Unfold") and getattr(value, "callee", None) is not None


def axis_argument(value: Value, position: int = 1) -> Value | None:
    return value.arguments.get(position, "dim", "axis", "dims")


def listed(arguments: Arguments, start: int, *names: str) -> list[Value] | None:
    """Arguments that may be given one by one or as a tuple, as in `view(a, b)`, `view((a, b))`."""
    first = arguments.get(start, *names)
    if isinstance(first, Items):
        return first.inputs() if first.complete or first.kind == "sizes" else None
    if first is None or arguments.more_positional:
        return None
    return [operand.value for operand in arguments.positional[start:]] or [first]


def is_shape(value: Value) -> bool:
    """`x.shape` or `x.size()`, or a slice or a copy of one."""
    if value.op not in _MAY_BE_SHAPE or value.source is None or not isinstance(value, Operation):
        return False
    if value.op == "getitem":
        return value.inputs()[1].op == "slice" and is_shape(value.source)
    if value.op in ("builtins.list", "builtins.tuple"):
        return is_shape(value.source)
    return (
        value.name == "shape"
        if value.op == "attr"
        else value.op == "size" and len(value.inputs()) == 1
    )


def integers(values: Sequence[Value] | None) -> list[int] | None:
    numbers = [number for value in values or () if (number := integer(value)) is not None]
    return numbers if values is not None and len(numbers) == len(values) else None


def permutation(value: Value, rank: int) -> list[int] | None:
    """For one of `PERMUTATIONS`: the operand's axis that each axis of the result is."""
    order = list(range(rank))
    if value.op == "t":
        return order[::-1]
    if value.op == "permute" or len(value.arguments.positional) > 3:
        given = integers(listed(value.arguments, 1, "dims"))
        result = [axis % rank for axis in given] if given and rank else None
        return result if result and sorted(result) == order else None
    first = integer(value.arguments.get(1, "dim0", "source"))
    second = integer(value.arguments.get(2, "dim1", "destination"))
    if first is None or second is None or not all(-rank <= a < rank for a in (first, second)):
        return None
    if value.op == "transpose":
        order[first], order[second] = order[second], order[first]
    else:
        order.insert(second % rank, order.pop(first))
    return order


def index_parts(value: Value) -> list[Value] | None:
    """The comma-separated parts of a `getitem` or `setitem`."""
    index = value.arguments.positional[1].value
    if isinstance(index, Items) and index.kind == "tuple":
        return index.inputs() if index.complete else None
    return [index]


def is_whole_slice(value: Value) -> bool:
    return value.op == "slice" and all(map(_is_omitted, value.inputs()))


def _is_omitted(bound: Value) -> bool:
    return getattr(bound, "value", 0) is None


EinopsSide = list[tuple[str, ...]]
_EINOPS_GROUP = re.compile(r"\(([^)]*)\)|(\.\.\.|\w+)")


def einops_pattern(value: Value) -> tuple[EinopsSide, EinopsSide] | None:
    """Each side's axes, as the names that make them up. An axis of size 1 has none."""
    sides = (constant(value.arguments.get(1, "pattern"), str) or "").split("->")
    if len(sides) != 2:
        return None
    before, after = (
        [
            tuple(name for name in (group or single).split() if name != "1")
            for group, single in _EINOPS_GROUP.findall(side)
        ]
        for side in sides
    )
    return before, after


def einsum_equation(value: Value) -> tuple[list[list[str]], list[str], list[Value]] | None:
    """The subscripts of each operand and of the result, and the operands."""
    inputs = value.inputs()
    equation = next((text for item in inputs if (text := constant(item, str))), "")
    if "->" not in equation:
        return None
    # Torch takes the equation first and has one letter to an axis; einops takes it last.
    token = r"\.\.\.|\w" if constant(inputs[0], str) else r"\.\.\.|\w+"
    operands = [item for item in inputs if constant(item, str) is None]
    if len(operands) == 1 and isinstance(operands[0], Items):
        operands = operands[0].inputs()
    before, _, after = equation.partition("->")
    subscripts = [re.findall(token, part) for part in before.split(",")]
    if len(subscripts) != len(operands):
        return None
    return subscripts, re.findall(token, after), operands


_SHAPE_KEEPING = (POINTWISE | ON_LAST_AXES | ALONG_AXIS | POINTWISE_MODULES) | _set(
    "LayerNorm RMSNorm GroupNorm setitem output"
)


def keeps_shape(value: Value) -> bool:
    return kind_of(value) in _SHAPE_KEEPING or f"{value.op}_" in INITIALISERS


def keeps_rank(value: Value) -> bool:
    kind = kind_of(value)
    if kind in _SHAPE_KEEPING or kind in FEATURE_MODULES or spatial_axes(kind):
        return True
    return kind in ("transpose", "movedim", "linear", "pad", "repeat_interleave", "attention")
