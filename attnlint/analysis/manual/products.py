"""Products that sum over an axis, however they are written."""

from typing import NamedTuple

from attnlint.analysis import operations as ops
from attnlint.analysis.conditions import integer
from attnlint.analysis.graph import Value


class Product(NamedTuple):
    value: Value
    left: Value
    right: Value

    def other(self, operand: Value) -> Value:
        return self.right if operand is self.left else self.left

    def summed_in(self, operand: Value) -> list[int] | None:
        """The positions of an operand's axes that are summed over, counted from the end."""
        if self.value.op == "mul":
            return None
        if self.value.op == "attention":
            return [-1]
        if self.value.op != "einsum":
            return [-1 if operand is self.left else -2]
        subscripts, kept, _ = ops.einsum_equation(self.value) or ([[], []], [], [])
        own, others = subscripts if operand is self.left else subscripts[::-1]
        summed = [i - len(own) for i, name in enumerate(own) if name in others and name not in kept]
        return summed if summed and "..." not in own[summed[0] :] else None


def matrix_product(value: Value) -> Product | None:
    if value.op not in ops.PRODUCTS:
        return None
    if value.op == "einsum":
        operands = equation[2] if (equation := ops.einsum_equation(value)) else []
    elif value.op == "baddbmm":
        named = value.arguments.get(1, "batch1"), value.arguments.get(2, "batch2")
        operands = [operand for operand in named if operand]
    else:
        operands = list(value.inputs()[:2])
    return Product(value, *operands) if len(operands) == 2 else None


def summing_axis(product: Product) -> int | None:
    """For an elementwise product, the `dim` of the sum that follows it."""
    sums = [user for user in product.value.users if user.op == "sum"]
    return integer(ops.axis_argument(sums[0])) if len(sums) == 1 else None
