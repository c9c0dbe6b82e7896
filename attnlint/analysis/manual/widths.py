"""Whether a size under a root is the width of a head, or of the whole model."""

from functools import cached_property

from attnlint.analysis import operations as ops
from attnlint.analysis.conditions import integer
from attnlint.analysis.graph import AttentionCall, Const, Value
from attnlint.analysis.manual.heads import counts_heads, head_axes, is_named_head_width
from attnlint.analysis.manual.products import Product
from attnlint.analysis.manual.scales import lineage
from attnlint.analysis.shapes.axes import Axis, Size
from attnlint.analysis.shapes.table import Shapes


class Widths:
    """The widths around one product of queries and keys."""

    def __init__(self, shapes: Shapes, product: Product) -> None:
        self.shapes = shapes
        self.product = product

    @cached_property
    def summed(self) -> list[Axis]:
        """The feature axis of the query and of the key, as far as they are known."""
        product, found = self.product, []
        for operand in (product.left, product.right):
            positions = product.summed_in(operand) or []
            shape = self.shapes.of(operand)
            if shape and len(positions) == 1 and -positions[0] <= len(shape):
                found.append(shape[positions[0]])
        return found

    @cached_property
    def sources(self) -> list[Value]:
        return [*lineage(self.product.left), *lineage(self.product.right)]

    @property
    def is_cosine(self) -> bool:
        """Products of unit vectors are small, and are rightly scaled up."""
        callees = (getattr(value, "callee", None) for value in self.sources if value.op == "call")
        return any(
            value.op in ("normalize", "norm", "vector_norm") for value in self.sources
        ) or any("norm" in name for callee in callees if callee for name in callee.names())

    def is_head(self, size: Value) -> bool:
        length = self.shapes.size(size)
        if any(self.shapes.extent(axis).equals(length) for axis in self.summed):
            return True
        return not self.summed and _last_size_of(size) in self.sources

    def is_any_width(self, size: Value) -> bool:
        """Also a multiple of the head's width, or a size that is named like it."""
        factors = size.inputs() if size.op == "mul" else []
        if self.is_head(size) or any(map(self.is_head, factors)) or self.is_model(size):
            return True
        return is_named_head_width(size) or _last_size_of(size) in self.sources

    def is_model(self, size: Value) -> bool:
        if self.is_head(size):
            return False
        length = self.shapes.size(size)
        ratios = [length.over(self.shapes.extent(axis)) for axis in self._feature_axes()]
        if any(ratio.equals(count) for ratio in ratios for count in self._head_counts()):
            return True
        return any(map(self._is_head_count, ratios)) or self._is_projected_from(length)

    def _feature_axes(self) -> list[Axis]:
        """Where a rotation hides the query's width, SDPA's values show it."""
        call = self.product.value
        values = self.shapes.of(call.value_of("value")) if isinstance(call, AttentionCall) else None
        sized = any(axis.size is not None for axis in self.summed)
        return [values[-1]] if values and not sized else self.summed

    def _head_axes(self) -> list[Axis]:
        return head_axes(self.shapes, self.shapes.of(self.product.left))

    def _is_head_count(self, ratio: Size) -> bool:
        if len(ratio.powers) != 1 or ratio.factor != 1:
            return False
        ((symbol, power),) = ratio.powers
        return power == 1 and counts_heads(self.shapes, symbol)

    def _head_counts(self) -> list[Size]:
        counts = [self.shapes.extent(a) for a in self._head_axes()]
        for axis in self.summed:
            if isinstance(axis.size, Value) and axis.size.op == "floordiv":
                divisors = axis.size.inputs()[1:]
                counts += [self.shapes.size(d) for d in divisors if counts_heads(self.shapes, d)]
        return [count for count in counts if not count.equals(Size())]

    def _is_projected_from(self, length: Size) -> bool:
        """The input's width, where the head's width is a setting of its own."""
        if not self.summed:
            return False
        head = self.shapes.extent(self.summed[0])
        names = (name for s, _ in head.powers if isinstance(s, Value) for name in s.names())
        is_one_of_many = any("head" in name for name in names)
        if not is_one_of_many and not self._head_axes():
            return False
        if not all(isinstance(s, Value) and is_named_head_width(s) for s, _ in head.powers):
            return False
        if any(getattr(symbol, "op", "") not in ("input", "attr") for symbol, _ in head.powers):
            return False
        given = (
            ops.setting(value, "in_features") or ops.setting(value, "in_channels")
            for value in lineage(self.product.left)
        )
        return any(
            width and not is_named_head_width(width) and self.shapes.size(width).equals(length)
            for width in given
        )


def _last_size_of(size: Value) -> Value | None:
    """The tensor in `x.size(-1)` or `x.shape[-1]`."""
    operands = size.inputs()
    if isinstance(size, Const) or len(operands) != 2 or integer(operands[1]) != -1:
        return None
    if size.op == "size":
        return operands[0]
    return operands[0].source if size.op == "getitem" and ops.is_shape(operands[0]) else None
