"""A mask's value at sample positions: real or padded keys, from the far past to the far future."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, NamedTuple

from attnlint.analysis.evidence import Reason, Strength

Range = tuple[float, float]
"""The least and the greatest value that a cell can have."""
Cell = Range | None
Dtype = Literal["bool", "int", "float"] | None

HUGE = 1e30
"""Stands in for infinity, so that multiplying by zero stays zero."""
BLOCKING = -50.0
"""An additive mask hides what it lowers by at least this much."""
QUERY_INDEX = 10**7
SOME_COUNT: Range = (0, 10**6)
"""An unknown window or offset: farther than the near samples, perhaps, but not the far ones."""


class Position(NamedTuple):
    padded: bool
    offset: int
    """The key's index minus the query's."""


FAR = 9 * 10**6
OFFSETS = (-FAR, -1, 0, 1, FAR)
POSITIONS = tuple(Position(padded, offset) for padded in (False, True) for offset in OFFSETS)


class Mask(NamedTuple):
    cells: tuple[Cell, ...] = (None,) * len(POSITIONS)
    dtype: Dtype = None
    strength: Strength = Strength.FLOW
    reasons: tuple[Reason, ...] = ()
    learned: bool = False
    """It holds a trained or computed bias."""
    exact: bool = True
    """False if it is so on some paths only, or is a window into such a mask."""
    is_index: bool = False
    """It comes from `arange`, and is not yet a mask."""

    @classmethod
    def of(cls, rule: Callable[[Position], float | None], dtype: Dtype, *reasons: Reason) -> Mask:
        numbers = map(rule, POSITIONS)
        cells = tuple(None if n is None else (float(n), float(n)) for n in numbers)
        return cls(cells, dtype, reasons=reasons)

    @classmethod
    def uniform(cls, number: float, dtype: Dtype = None) -> Mask:
        return cls.of(lambda _: max(-HUGE, min(HUGE, number)), dtype)

    @property
    def is_known(self) -> bool:
        return any(self.cells)

    @property
    def is_established(self) -> bool:
        """Whether it is known by more than its uses, which token ids and lengths also have."""
        return self.is_known and self.strength > Strength.USAGE

    @property
    def is_uniform(self) -> bool:
        return len(set(self.cells)) == 1

    def cell(self, padded: bool = False, offset: int = 0) -> Cell:
        return self.cells[POSITIONS.index(Position(padded, offset))]

    def is_set(self, padded: bool = False, offset: int = 0) -> bool | None:
        """Whether the mask is True, or not zero, there."""
        return nonzero(self.cell(padded, offset))

    @property
    def marks(self) -> Literal["padding", "tokens"] | None:
        """Which kind of key is True or not zero, if the mask tells the two apart."""
        real, padded = self.is_set(), self.is_set(padded=True)
        return None if None in (real, padded) or real == padded else "tokens" if real else "padding"

    @property
    def is_positional(self) -> bool:
        """Whether it is known to differ between the past, the present and the future."""
        return len({self.cell(offset=offset) for offset in OFFSETS} - {None}) > 1

    @property
    def is_binary(self) -> bool:
        """Whether it is known to hold both zeros and ones, and nothing else is known."""
        return set(self.cells) - {None} == {TRUE, FALSE} and not self.is_index and not self.learned

    @property
    def is_bias(self) -> bool:
        """Whether it shifts scores by amounts that neither leave them alone nor hide them."""
        shifts = (c for c in self.cells if c and c not in (TRUE, FALSE) and c[0] > BLOCKING)
        return self.dtype == "float" and (self.learned or any(shifts))

    def is_inverted(self, true_hides: bool) -> bool:
        """Whether it hides what attention is for, and shows the padding or the far future.

        A mask that hides only the diagonal, or that keeps the diagonal and the future, is left
        alone: both have their uses.
        """
        far_past, past, own, far_future = (
            self.hides(Position(False, offset), true_hides) for offset in (-FAR, -1, 0, FAR)
        )
        if own and past is not False and self.hides(Position(True, 0), true_hides) is False:
            return True
        return far_future is False and False not in (past, own) and bool(own or far_past)

    def looks_ahead(self, true_hides: bool) -> bool:
        """Whether it shows the present and the future, and hides the past."""
        return all(self.hides(Position(False, step), true_hides) is (step < 0) for step in OFFSETS)

    @property
    def is_additive(self) -> bool:
        return any(cell is not None and cell[1] <= BLOCKING for cell in self.cells)

    def hides(self, position: Position, true_hides: bool) -> bool | None:
        """Whether attention loses that position. A float mask is added; any other is a switch."""
        cell = self.cells[POSITIONS.index(position)]
        if cell is not None and (self.dtype == "float" or self.is_additive):
            return True if cell[1] <= BLOCKING else False if cell[0] > BLOCKING else None
        flag = nonzero(cell)
        return None if flag is None else flag == true_hides

    def is_causal(self, true_hides: bool = True) -> bool | None:
        """Whether it hides the future and does nothing else."""
        verdicts = [(self.hides(p, true_hides), p.offset > 0) for p in POSITIONS]
        if self.learned or any(hidden is (not future) for hidden, future in verdicts):
            return False
        if self.dtype == "float" or self.is_additive:
            past = {cell for cell, p in zip(self.cells, POSITIONS, strict=True) if p.offset <= 0}
            if len(past - {None}) > 1:
                return False
        proven = all(hidden is future for hidden, future in verdicts)
        return True if proven and self.exact else None


UNKNOWN = Mask()
TRUE: Range = (1.0, 1.0)
FALSE: Range = (0.0, 0.0)


def nonzero(cell: Cell) -> bool | None:
    if cell is None or (cell[0] <= 0 <= cell[1] and cell != FALSE):
        return None
    return cell != FALSE


def flag(value: bool | None) -> Cell:
    return None if value is None else TRUE if value else FALSE


def combined(rule: Callable[..., Cell], dtype: Dtype, *masks: Mask) -> Mask:
    """Apply a rule cell by cell. The result is as weak as the weakest mask that it rests on."""
    cells = tuple(map(rule, *(mask.cells for mask in masks)))
    known = [mask for mask in masks if mask.is_known]
    return Mask(
        cells,
        dtype,
        min((mask.strength for mask in known), default=Strength.FLOW),
        tuple(dict.fromkeys(reason for mask in known for reason in mask.reasons))[:3],
        any(mask.learned for mask in masks) and dtype != "bool",
        all(mask.exact for mask in masks),
        any(mask.is_index for mask in masks) and dtype != "bool",
    )


def _spanning(*numbers: float) -> Range:
    return max(min(numbers), -HUGE), min(max(numbers), HUGE)


def add(a: Cell, b: Cell) -> Cell:
    if a is None or b is None:
        known = a or b
        return known if known and known[1] <= -HUGE else None
    return _spanning(a[0] + b[0], a[1] + b[1])


def negative(a: Cell) -> Cell:
    return None if a is None else (-a[1], -a[0])


def subtract(a: Cell, b: Cell) -> Cell:
    return add(a, negative(b))


def multiply(a: Cell, b: Cell) -> Cell:
    if FALSE in (a, b):
        return FALSE
    return None if a is None or b is None else _spanning(*(x * y for x in a for y in b))


def absolute(a: Cell) -> Cell:
    if a is None:
        return None
    return (0, max(-a[0], a[1])) if a[0] < 0 < a[1] else _spanning(abs(a[0]), abs(a[1]))


def logarithm(a: Cell) -> Cell:
    return {TRUE: FALSE, FALSE: (-HUGE, -HUGE)}.get(a) if a else None


def as_flag(a: Cell) -> Cell:
    return flag(nonzero(a))


def inverse(a: Cell) -> Cell:
    truth = nonzero(a)
    return None if truth is None else flag(not truth)


def both(a: Cell, b: Cell) -> Cell:
    truths = nonzero(a), nonzero(b)
    return FALSE if False in truths else None if None in truths else TRUE


def either(a: Cell, b: Cell) -> Cell:
    return inverse(both(inverse(a), inverse(b)))


def less(a: Cell, b: Cell) -> Cell:
    if a is None or b is None:
        return None
    return TRUE if a[1] < b[0] else FALSE if a[0] >= b[1] else None


def unequal(a: Cell, b: Cell) -> Cell:
    return either(less(a, b), less(b, a))


def select(condition: Cell, then: Cell, otherwise: Cell) -> Cell:
    truth = nonzero(condition)
    if truth is None:
        return then if then == otherwise else None
    return then if truth else otherwise


COMPARISONS: dict[str, Callable[[Cell, Cell], Cell]] = {
    "lt": less,
    "gt": lambda a, b: less(b, a),
    "le": lambda a, b: inverse(less(b, a)),
    "ge": lambda a, b: inverse(less(a, b)),
    "ne": unequal,
    "eq": lambda a, b: inverse(unequal(a, b)),
}
