"""A mask's rank and the meaning of its axes, as far as the way it was built shows them."""

from collections.abc import Iterator

from attnlint.analysis import operations as ops
from attnlint.analysis.conditions import constant, is_none, options
from attnlint.analysis.evidence import Strength
from attnlint.analysis.graph import Const, Input, Value
from attnlint.analysis.masks.solve import Masks
from attnlint.analysis.shapes.axes import Axis
from attnlint.analysis.shapes.table import Shapes

_CELLWISE = ops.POINTWISE | ops.BROADCASTING | ops.ON_LAST_AXES
_SETS_RANK = ops.RESHAPES | ops.EINOPS | ops.CREATIONS | {"permute", "expand", "repeat"}
_ABOUT_A_TENSOR = frozenset({"size", "dim", "builtins.len", "is_none", "numel", "isinstance"})
_MOST_STEPS = 200


def only_option(value: Value) -> Value | None:
    """What an optional value is when it is not None, if that is one thing."""
    found = [option for option in options(value, value.guard.facts) if not is_none(option)]
    return found[0] if len(found) == 1 and found[0].op != "choice" else None


def same_shaped_source(value: Value) -> Value | None:
    """The one tensor from which `value` was computed cell by cell."""
    if value.op == "choice":
        return only_option(value)
    if value.op in ops.CASTS:
        return value.source
    tensors = [operand for operand in value.inputs() if not isinstance(operand, Const)]
    return tensors[0] if value.op in _CELLWISE and len(tensors) == 1 else None


def same_shaped(value: Value) -> Iterator[Value]:
    link: Value | None = value
    while link:
        yield link
        link = same_shaped_source(link)


def added_axes(value: Value) -> int:
    """How many axes of size 1 `unsqueeze` or an index such as `[:, None]` inserts."""
    parts = ops.index_parts(value) or [] if value.op == "getitem" else []
    if all(is_none(part) or part.op == "slice" or constant(part) is ... for part in parts):
        return sum(map(is_none, parts)) + (value.op == "unsqueeze")
    return 0


def padding_rank(masks: Masks, value: Value) -> int | None:
    """The rank of a (batch, keys) padding mask that has gained nothing but axes of size 1."""
    mask = masks.of(value)
    if not mask.marks or mask.is_positional:
        return None
    if mask.strength not in (Strength.FLOW, Strength.CONVENTION):
        return None  # a description or a use gives the polarity of any kind of mask
    gained = 0
    while True:
        source = value.source if added_axes(value) else same_shaped_source(value)
        if source is None or not masks.of(source).marks:
            break
        gained, value = gained + added_axes(value), source
    if shape := masks.shapes.of(value):
        return 2 + gained if len(shape) == 2 and not _may_be_square(value) else None
    is_origin = not any(masks.of(operand).marks for operand in value.inputs())
    return 2 + gained if is_origin and not _has_new_axes(value) else None


def _may_be_square(value: Value) -> bool:
    return value.op in ops.TILINGS | ops.EINOPS | ops.PERMUTATIONS or (
        value.op in ops.BROADCASTING - ops.COMPARISONS and any(map(added_axes, value.inputs()))
    )


def _has_new_axes(comparison: Value) -> bool:
    """Whether tokens were given further axes before they were compared with the pad id."""
    tokens = comparison.source if comparison.op in ("eq", "ne") else None
    return tokens is not None and bool(added_axes(tokens) or tokens.op in _SETS_RANK)


def has_built_rank(value: Value | None) -> bool:
    """Whether the code itself sets the rank, so that it is no guess from how the value is used."""
    while value and value.op not in _SETS_RANK:
        if value.op in ("call", "input", "attr", "unknown", "attention"):
            return False
        if value.op == "choice":
            return all(is_none(arm) or has_built_rank(arm) for arm in value.inputs()[:1])
        value = value.inputs()[0] if value.inputs() else None
    return value is not None


def is_batch(shapes: Shapes, axis: Axis) -> bool:
    """Whether an axis is the batch alone, with no heads merged into it."""
    claims = shapes.claims(axis)
    strongest = max((claim.strength for claim in claims), default=None)
    roles = {claim.role for claim in claims if claim.strength == strongest}
    return roles == {"batch"} and not axis.root.parts


def is_about_a_tensor(value: Value) -> bool:
    """Whether a value tells of a tensor's shape, type or presence, rather than its numbers."""
    name = getattr(value, "name", "") if value.op == "attr" else ""
    return value.op in _ABOUT_A_TENSOR or name in ("shape", "dtype", "device", "ndim")


def varies_by_sample(value: Value) -> bool:
    """Whether the numbers of a tensor can depend on the data."""
    pending, seen = [value], {value}
    while pending and len(seen) < _MOST_STEPS:
        link = pending.pop()
        if isinstance(link, Const) or is_about_a_tensor(link):
            continue
        if link.from_constructor or link.op in _NEW_TENSORS:
            continue
        if isinstance(link, Input) or link.op in ("call", "setitem"):
            return True
        operands = link.inputs()[:1] if link.op in _FROM_FIRST_OPERAND else link.inputs()
        pending += [operand for operand in operands if operand not in seen]
        seen.update(operands)
    return False


_NEW_TENSORS = (
    ops.CREATIONS | ops.FILLED_LIKE | {"arange", "eye", "generate_square_subsequent_mask"}
)
_FROM_FIRST_OPERAND = (
    ops.CASTS | ops.RESHAPES | ops.TILINGS | ops.EINOPS | ops.ON_LAST_AXES | {"getitem"}
)
