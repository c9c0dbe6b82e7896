"""The shapes found so far, and the sizes that follow from them."""

from collections.abc import Callable, Iterable, Sequence

from attnlint.analysis.conditions import constant, integer, is_none
from attnlint.analysis.graph import Const, Value
from attnlint.analysis.operations import is_shape
from attnlint.analysis.shapes.axes import Axis, Claim, Shape, Size, product

_EXPONENTS = {
    **{"sqrt": 0.5, "rsqrt": -0.5, "reciprocal": -1},
    **dict.fromkeys(("builtins.int", "builtins.float", "tensor", "float", "to", "Tensor"), 1),
}
_DEEPEST_SIZE = 12


class Shapes:
    def __init__(
        self,
        wanted_ranks: dict[Value, int],
        find_claims: Callable[["Shapes"], Iterable[tuple[Axis, Claim]]],
    ) -> None:
        self.wanted_ranks = wanted_ranks
        self.known: dict[Value, Shape] = {}
        self.static: set[Value] = set()
        """Tensors that don't depend on the data: parameters, buffers and what is made of them."""
        self.sized_by: dict[Value, Axis] = {}
        self._find_claims = find_claims
        self._claims: dict[Axis, list[Claim]] | None = None

    def claims(self, axis: Axis) -> Sequence[Claim]:
        """What is said of an axis's role. While they are being found, the claims so far."""
        if self._claims is None:
            self._claims = {}
            for subject, claim in self._find_claims(self):
                self._claims.setdefault(subject.root, []).append(claim)
        return self._claims.get(axis.root, ())

    def of(self, value: Value | None) -> Shape | None:
        if value is None or (shape := self.known.get(value)) is None:
            return None
        for axis in shape:
            if axis.parent:
                return tuple([axis.root for axis in shape])
        return shape

    def listed_by(self, value: Value | None) -> Shape | None:
        """The axes whose sizes `x.shape`, `x.size()[1:]` and their like hold."""
        if value is None or not is_shape(value):
            return None
        if value.op in ("attr", "size"):
            return self.of(value.source)
        axes = self.listed_by(value.source)
        if value.op != "getitem" or axes is None:
            return axes
        bounds = value.inputs()[1].inputs()
        if all(is_none(bound) or integer(bound) for bound in bounds) or integer(bounds[0]) == 0:
            return axes[slice(*map(integer, bounds))]
        return None

    def measured_by(self, value: Value) -> Axis | None:
        """The axis whose length `x.size(1)`, `x.shape[1]`, `len(x)` or an unpacked size is."""
        if value.op in ("size", "builtins.len"):
            axes = self.of(value.source)
            index = integer(value.arguments.get(1, "dim")) if value.op == "size" else 0
        elif value.op in ("getitem", "item"):
            axes = self.listed_by(value.source)
            if not axes or getattr(value, "count", None) not in (None, len(axes)):
                return None
            index = integer(value.inputs()[1])
        elif value.op == "builtins.int" and value.source:
            return self.measured_by(value.source)
        else:
            return None
        return (
            axes[index] if axes and index is not None and -len(axes) <= index < len(axes) else None
        )

    def axis_for(self, size: Value) -> Axis:
        """The axis that a size stands for in a new shape. One size gives one axis."""
        if axis := self.measured_by(size):
            return axis
        if size not in self.sized_by:
            factors = size.inputs() if size.op == "mul" else []
            parts = [self.axis_for(factor) for factor in factors]
            self.sized_by[size] = Axis(
                size, [p for p in parts if not p.is_one] if len(parts) > 1 else ()
            )
        return self.sized_by[size].root

    def size(self, value: Value, depth: int = 0) -> Size:
        """A number, in terms of settings and of the lengths of axes."""
        if isinstance(value, Const) and isinstance(value.value, (int, float)):
            return Size(value.value)
        if depth > _DEEPEST_SIZE:
            return Size.unknown(value)
        if axis := self.measured_by(value):
            return self.extent(axis, depth + 1)
        op, operands = value.op, value.inputs()
        if op in ("mul", "div", "floordiv") and len(operands) == 2:
            left, right = self.size(operands[0], depth + 1), self.size(operands[1], depth + 1)
            return left.times(right) if op == "mul" else left.over(right)
        exponent = _EXPONENTS.get(op)
        if op in ("pow", "builtins.pow") and len(operands) == 2:
            exponent = constant(operands[1], int | float)
        if exponent is not None and operands and abs(exponent) <= 4:
            return self.size(operands[0], depth + 1).to_the(exponent)
        if op == "items" and len(operands) == 1:
            return self.size(operands[0], depth + 1)
        return Size.unknown(value)

    def extent(self, axis: Axis, depth: int = 0) -> Size:
        """An axis's length."""
        root = axis.root
        if depth > _DEEPEST_SIZE:
            return Size.unknown(root)
        if isinstance(root.size, Value):
            return self.size(root.size, depth + 1)
        if isinstance(root.size, Size):
            resolved = (self._symbol(s, depth + 1).to_the(power) for s, power in root.size.powers)
            return product(resolved).times(Size(root.size.factor))
        if root.parts and not any(isinstance(part.root.size, Size) for part in root.parts):
            return product(self.extent(part, depth + 1) for part in root.parts)
        return Size.unknown(root)

    def _symbol(self, symbol: Axis | Value, depth: int) -> Size:
        return self.extent(symbol, depth) if isinstance(symbol, Axis) else Size.unknown(symbol)

    def same_length(self, first: Axis, second: Axis) -> bool:
        return first.root is second.root or self.extent(first).equals(self.extent(second))
