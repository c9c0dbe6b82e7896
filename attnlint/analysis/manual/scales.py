"""The numbers that scores are multiplied by on each path from the projections to the softmax."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from attnlint.analysis import operations as ops
from attnlint.analysis.conditions import assuming, constant, is_none, options
from attnlint.analysis.graph import AttentionCall, Choice, Const, Input, Value
from attnlint.analysis.manual.finder import earlier_scores
from attnlint.analysis.manual.products import Product, matrix_product

_MOST_PATHS = 24
_EXPONENTS = {"sqrt": 0.5, "rsqrt": -0.5, "reciprocal": -1.0}
_SAME_NUMBER = ops.CASTS | {"builtins.int", "builtins.float", "Tensor", "FloatTensor", "float32"}
_KEEP_SCALE = (ops.CASTS | ops.RESHAPES | ops.PERMUTATIONS | ops.SPLITS | ops.TILINGS) | {
    *("rearrange", "einops.repeat", "unsqueeze", "squeeze", "getitem", "item", "each")
}


class Power(NamedTuple):
    base: Value
    exponent: float
    written: Value | None = None
    """The `sqrt` or `**` that takes a root of the base."""


class Factor(NamedTuple):
    step: Value
    """The multiplication or division, or the call of SDPA."""
    number: Value
    powers: tuple[Power, ...]
    """What the step multiplies by."""

    @property
    def roots(self) -> list[Power]:
        return [power for power in self.powers if power.written]

    @property
    def is_default(self) -> bool:
        """Whether this is the scale that SDPA applies when it is given none."""
        return isinstance(self.step, AttentionCall) and is_none(self.number)


class Scaling(NamedTuple):
    """One path. Its factors are in the order of execution."""

    factors: tuple[Factor, ...] = ()
    product: Product | None = None
    conditions: Mapping[Value, bool] = {}

    def then(self, later: "Scaling") -> "Scaling | None":
        """None if no execution takes both paths."""
        if any(self.conditions.get(fact, held) != held for fact, held in later.conditions.items()):
            return None
        conditions = {**self.conditions, **later.conditions}
        return Scaling(self.factors + later.factors, self.product or later.product, conditions)


class _Paths:
    def __init__(self, at: Value) -> None:
        self._known = at.guard.facts
        self._memo: dict[tuple[Value, bool], list[Scaling]] = {}

    def to(self, value: Value, scores: bool) -> list[Scaling]:
        """The paths to some scores, which start at a product, or else to a query or key."""
        if (value, scores) not in self._memo:
            found = self._to_scores(value) if scores else self._to_operand(value)
            self._memo[value, scores] = _merged(found)
        return self._memo[value, scores]

    def _to_scores(self, value: Value) -> list[Scaling]:
        if product := matrix_product(value):
            paths = self.to_product(product)
            alpha = value.arguments.get(None, "alpha")
            return _joined(paths, self.factor(value, alpha, 1)) if alpha else paths
        if isinstance(value, Choice):
            return self._either(value, scores=True)
        found = []
        for earlier in earlier_scores(value):
            paths = self.to(earlier, scores=True)
            if paths and value.op in ("mul", "div") and len(value.inputs()) == 2:
                paths = self._scaled(paths, value, earlier)
            found += paths
        return found

    def _to_operand(self, value: Value) -> list[Scaling]:
        if isinstance(value, Choice):
            return self._either(value, scores=False)
        operands = value.inputs()
        if value.op in ("mul", "div") and len(operands) == 2:
            tensor = operands[1] if value.op == "mul" and _is_number(operands[0]) else operands[0]
            return self._scaled(self.to(tensor, scores=False), value, tensor)
        if value.op in _KEEP_SCALE and value.source:
            return self.to(value.source, scores=False)
        return [Scaling()]

    def to_product(self, product: Product) -> list[Scaling]:
        sides = _joined(self.to(product.left, scores=False), self.to(product.right, scores=False))
        return [path._replace(product=product) for path in sides]

    def _either(self, choice: Choice, scores: bool) -> list[Scaling]:
        found = []
        for taken, arm in ((True, choice.then), (False, choice.otherwise)):
            if self._known.get(choice.condition, taken) == taken:
                branch = Scaling(conditions=assuming({}, choice.condition, taken))
                found += _joined(self.to(arm, scores), [branch])
        return found

    def _scaled(self, paths: list[Scaling], step: Value, tensor: Value) -> list[Scaling]:
        left, right = step.inputs()
        number = right if tensor is left else left
        return _joined(paths, self.factor(step, number, -1 if step.op == "div" else 1))

    def factor(self, step: Value, number: Value, exponent: float) -> list[Scaling]:
        return [
            Scaling((Factor(step, option, tuple(_powers(option, exponent))),), None, conditions)
            for option, conditions in options(number, self._known).items()
        ]


def scalings(attention: Value) -> list[Scaling]:
    """For a softmax or a call of SDPA."""
    paths = _Paths(attention)
    if not isinstance(attention, AttentionCall):
        return paths.to(attention.source, scores=True) if attention.source else []
    query, key, scale = map(attention.value_of, ("query", "key", "scale"))
    if query is None or key is None or (scale is None and attention.arguments.more_keywords):
        return []
    last = [Scaling((Factor(attention, Const(None), ()),))]
    if scale:
        last = paths.factor(attention, scale, 1)
    return _joined(paths.to_product(Product(attention, query, key)), last)


def _joined(earlier: Iterable[Scaling], later: list[Scaling]) -> list[Scaling]:
    return [both for first in earlier for second in later if (both := first.then(second))]


def _merged(paths: list[Scaling]) -> list[Scaling]:
    """Paths that scale alike become one, under the conditions that they share."""
    if len(paths) < 2:
        return paths
    found: dict[object, Scaling] = {}
    for path in paths:
        other = found.get((path.factors, path.product), path).conditions
        shared = {fact: held for fact, held in path.conditions.items() if other.get(fact) == held}
        found[path.factors, path.product] = path._replace(conditions=shared)
    return list(found.values())[:_MOST_PATHS]


def _powers(number: Value, exponent: float, root: Value | None = None) -> Iterator[Power]:
    """A number as a product of powers. What stands under a root is not taken apart."""
    op, operands = number.op, number.inputs()
    raised = _EXPONENTS.get(op)
    if op in ("pow", "builtins.pow", "power") and len(operands) == 2:
        raised = constant(operands[1], int | float)
    if raised is not None and operands:
        yield from _powers(operands[0], exponent * raised, number if raised % 1 else root)
    elif operands and (op in _SAME_NUMBER or (op == "items" and len(operands) == 1)):
        yield from _powers(operands[0], exponent, root)
    elif op == "div" and len(operands) == 2 and constant(operands[0]) == 1:
        yield from _powers(operands[1], -exponent, root)
    elif op in ("mul", "div") and len(operands) == 2 and root is None:
        yield from _powers(operands[0], exponent)
        yield from _powers(operands[1], exponent if op == "mul" else -exponent)
    elif not is_none(number) and constant(number) != 1:
        yield Power(number, exponent, root)


def _is_number(value: Value) -> bool:
    if isinstance(value, Input):
        return value.from_constructor or "scal" in value.name
    rooted = any(power.written for power in _powers(value, 1))
    return rooted or isinstance(value, Const) or value.from_constructor


def lineage(operand: Value) -> list[Value]:
    """What a query or key is computed from, back to its projection."""
    found = [operand]
    for value in found:
        stops = ops.kind_of(value) in ("Linear", "linear") or ops.spatial_axes(ops.kind_of(value))
        if not (stops or value.from_constructor or ops.is_shape(value)) and len(found) < 80:
            found += [v for v in value.inputs() if v not in found and not isinstance(v, Const)]
    return found
