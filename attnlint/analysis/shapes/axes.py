"""An axis has an identity that survives transposes, and a size. Claims tell of its role."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Literal, NamedTuple

from attnlint.analysis.evidence import Reason, Strength
from attnlint.analysis.graph import Value

Role = Literal["batch", "sequence", "head", "feature", "other"]


class Claim(NamedTuple):
    role: Role
    strength: Strength
    reason: Reason


class Size(NamedTuple):
    """A number times powers of unknowns, such as `3 * dim / heads`. Equal sizes compare equal."""

    factor: float = 1
    powers: frozenset[tuple[Axis | Value, float]] = frozenset()

    @classmethod
    def unknown(cls, symbol: Axis | Value) -> Size:
        return cls(1, frozenset({(symbol, 1)}))

    def times(self, other: Size) -> Size:
        if not (self.powers and other.powers):
            return Size(self.factor * other.factor, self.powers or other.powers)
        powers = dict(self.powers)
        for symbol, power in other.powers:
            powers[symbol] = powers.get(symbol, 0) + power
        return Size(self.factor * other.factor, frozenset([p for p in powers.items() if p[1]]))

    def to_the(self, exponent: float) -> Size:
        powers = [(symbol, power * exponent) for symbol, power in self.powers if exponent]
        return Size(self.factor**exponent if self.factor > 0 else math.nan, frozenset(powers))

    def over(self, other: Size) -> Size:
        return self.times(other.to_the(-1))

    def equals(self, other: Size) -> bool:
        return self.powers == other.powers and math.isclose(self.factor, other.factor, rel_tol=1e-6)


def product(sizes: Iterable[Size]) -> Size:
    return reduce(Size.times, sizes, ONE)


class Axis:
    """Axes that turn out to be one are united; `root` then stands for them all."""

    def __init__(self, size: Value | Size | None = None, parts: Sequence[Axis] = ()) -> None:
        self.size = size
        self.parts = tuple(parts)
        """The axes that were merged into this one, or that it was split into, outermost first."""
        self.parent: Axis | None = None

    @property
    def root(self) -> Axis:
        if self.parent is None:
            return self
        axis = self.parent
        while axis.parent:
            axis = axis.parent
        self.parent = axis
        return axis

    @property
    def is_one(self) -> bool:
        size = (self.root if self.parent else self).size
        if size is None:
            return False
        return size == ONE if isinstance(size, Size) else getattr(size, "value", None) == 1

    def leaves(self) -> list[Axis]:
        """The axes that this one is made of, outermost first."""
        root = self.root
        return [leaf for part in root.parts for leaf in part.leaves()] if root.parts else [root]

    def contains(self, other: Axis) -> bool:
        root = self.root
        return root is other.root or (
            bool(root.parts) and any(p.contains(other) for p in root.parts)
        )

    def unite(self, other: Axis) -> None:
        kept, merged = self.root, other.root
        if kept.contains(merged) or merged.contains(kept) or kept.is_one or merged.is_one:
            return
        merged.parent = kept
        kept.size = merged.size if kept.size is None else kept.size
        kept.parts = kept.parts or merged.parts

    def split(self, parts: Sequence[Axis]) -> None:
        root = self.root
        if len(parts) == 1:
            root.unite(parts[0])
        elif not root.parts and not any(part.contains(root) for part in parts):
            root.parts = tuple(parts)


ONE = Size()
Shape = tuple[Axis, ...]


def one() -> Axis:
    return Axis(ONE)


def merged(axes: Sequence[Axis]) -> Axis:
    parts = [axis for axis in axes if not axis.is_one]
    return Axis(parts=parts) if len(parts) > 1 else parts[0] if parts else one()
