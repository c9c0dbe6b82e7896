"""A mask's cells and dtype, worked out on demand from the operations that built it."""

from collections.abc import Callable

from attnlint.analysis.descriptions import Descriptions
from attnlint.analysis.graph import AttentionCall, Const, Input, Operation, Value
from attnlint.analysis.masks import building, moving, origins, usage
from attnlint.analysis.masks.cells import HUGE, UNKNOWN, Mask
from attnlint.analysis.masks.dtypes import dtype_named
from attnlint.analysis.shapes.table import Shapes
from attnlint.analysis.signatures import CALLS

_RULES = building.RULES | moving.RULES
_FLOAT_RESULTS = frozenset({"div", "matmul", "output", "rand"})
_BIASES = frozenset({"module", "cdist", "softmax", "log_softmax", "sigmoid", "exp", "randn"})
_FLOAT_LIMITS = {"min": -HUGE, "max": HUGE}
_DEEPEST = 60


class Masks:
    def __init__(self, solve_shapes: Callable[[], Shapes], described: Descriptions) -> None:
        self._solve_shapes = solve_shapes
        self._described = described
        self._solved: dict[Value, Mask] = {}
        self._depth = 0

    @property
    def shapes(self) -> Shapes:
        """Most masks are understood without them."""
        return self._solve_shapes()

    def of(self, value: Value | None) -> Mask:
        if value is None or self._depth > _DEEPEST:
            return UNKNOWN
        if value not in self._solved:
            self._depth += 1
            self._solved[value] = self._weighed(value)
            self._depth -= 1
        return self._solved[value]

    def _weighed(self, value: Value) -> Mask:
        """How the value was built, or else the strongest of the weaker evidence."""
        mask = self._built(value)
        if mask.is_established or mask.is_additive or mask.is_index:
            return mask
        if value.structured or isinstance(value, Const):
            return mask
        found = origins.described_mask(self._described.of(value))
        is_origin = value.op == "getitem" or value.op not in origins.REARRANGING
        if not found and not mask.is_known and is_origin:
            found = usage.used_mask(value) or origins.conventional_mask(value)
        return found._replace(dtype=mask.dtype or found.dtype) if found else mask

    def _built(self, value: Value) -> Mask:
        if isinstance(value, Const):
            if not isinstance(value.value, int | float):
                return UNKNOWN
            return Mask.uniform(value.value, dtype_named(type(value.value).__name__))
        rule = _RULES.get(value.op)
        return origins.library_mask(value) or (rule(self, value) if rule else _opaque(value))


def _is_attended_to(value: Value) -> bool:
    calls = (user for user in value.users if isinstance(user, AttentionCall))
    return any(call.value_of(name) is value for call in calls for name in CALLS[call.kind].data)


def _opaque(value: Value) -> Mask:
    if isinstance(value, Input):
        return Mask(dtype="float" if _is_attended_to(value) else dtype_named(value.annotation))
    if isinstance(value, Operation) and value.source and value.source.op == "finfo":
        limit = _FLOAT_LIMITS.get(value.name)
        return Mask.uniform(limit, "float") if limit else UNKNOWN
    if value.op in _BIASES:
        return Mask(dtype="float", learned=True)
    return Mask(dtype="float" if value.op in _FLOAT_RESULTS else None)
