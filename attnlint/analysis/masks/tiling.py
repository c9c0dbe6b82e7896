"""Per-sample masks that are spread over the heads in the wrong order."""

from collections.abc import Sequence

import libcst as cst

from attnlint.analysis import operations as ops
from attnlint.analysis.conditions import integer
from attnlint.analysis.graph import Items, Value
from attnlint.analysis.masks import forms
from attnlint.analysis.shapes.axes import Axis
from attnlint.analysis.shapes.roles import role_named
from attnlint.analysis.shapes.table import Shapes

_TILINGS = frozenset({"repeat", "tile", "einops.repeat", "expand", "repeat_interleave", "cat"})
_KEEPS_ROW_ORDER = frozenset({"view", "reshape", "flatten", "masked_fill"})


def head_major_tiling(shapes: Shapes, mask: Value, heads: Sequence[Value]) -> Value | None:
    """The operation that orders the mask's rows by head and then by sample."""
    link = last_tiling(mask)
    if link is None or link.source is None or not forms.varies_by_sample(link.source):
        return None
    if link.op == "cat":
        return link if _joins_copies(link, heads) else None
    if link.op == "einops.repeat":
        before, after = ops.einops_pattern(link) or ([], [])
        is_outermost = before and after and len(after[0]) == 2 and after[0][1:] == before[0]
        count = link.arguments.get(None, after[0][0]) if is_outermost else None
    else:
        count = _leading_count(shapes, link)
    return link if count and _counts_heads(shapes, count, heads) else None


def interleaved_heads(
    shapes: Shapes, mask: Value, heads: Sequence[Value], batch: Axis | None
) -> Value | None:
    """The `repeat_interleave` that repeats each head's bias once for each sample."""
    link = last_tiling(mask)
    if link is None or link.op != "repeat_interleave" or batch is None:
        return None
    source, count = shapes.of(link.source), link.arguments.get(1, "repeats")
    if not source or len(source) != 3 or source[0].is_one or count is None:
        return None
    has_heads = any(shapes.extent(source[0]).equals(shapes.size(known)) for known in heads)
    is_on_rows = integer(link.arguments.get(2, "dim")) == 0
    return link if has_heads and is_on_rows and shapes.measured_by(count) is batch else None


def last_tiling(mask: Value) -> Value | None:
    link: Value | None = mask
    while link and link.op not in _TILINGS:
        link = link.source if link.op in _KEEPS_ROW_ORDER else forms.same_shaped_source(link)
    return link


def _joins_copies(join: Value, heads: Sequence[Value]) -> bool:
    """`torch.cat([mask] * heads)`."""
    copies, axis = join.inputs()[0], ops.axis_argument(join)
    if not isinstance(copies, Items) or len(set(copies.inputs())) != 1:
        return False
    if axis and integer(axis) != 0:
        return False
    if copies.complete:
        return len(copies.operands) in set(map(integer, heads)) - {1}
    is_product = isinstance(copies.node, cst.BinaryOperation)
    return is_product and "head" in cst.Module([]).code_for_node(copies.node).rpartition("*")[2]


def _leading_count(shapes: Shapes, tiling: Value) -> Value | None:
    """How often the whole batch is repeated."""
    counts, source = ops.listed(tiling.arguments, 1, "dims") or [], shapes.of(tiling.source)
    if len(counts) not in ((4,) if tiling.op == "expand" else (3, 4)):
        return None
    if source is not None and len(counts) == 3 and (len(source) < 3 or source[0].is_one):
        return None  # one mask for all samples
    return counts[0]


def _counts_heads(shapes: Shapes, count: Value, heads: Sequence[Value]) -> bool:
    if integer(count) == 1:
        return False
    if any(shapes.size(count).equals(shapes.size(known)) for known in heads):
        return True
    return any(role_named(name) == "head" or name.endswith("heads") for name in count.names())
