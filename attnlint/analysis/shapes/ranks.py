"""How many axes a tensor must have, worked out backwards from what is done with it."""

from collections.abc import Iterator

from attnlint.analysis import operations as ops
from attnlint.analysis.conditions import constant, integer, is_none
from attnlint.analysis.descriptions import NamedAxes
from attnlint.analysis.graph import GRAPH_OPS, AttentionCall, Const, Items, Operation, Run, Value
from attnlint.analysis.signatures import CALLS, RECURRENT, SDPA

_USUAL, _DESCRIBED, _CERTAIN = range(3)
_DEMAND_NOTHING = ops.BROADCASTING | GRAPH_OPS - {"attention", "item", "module"} | {"not"}
"""Most of a run's values are made by these."""


def wanted_ranks(run: Run, described: NamedAxes) -> dict[Value, int]:
    wanted = {value: (_DESCRIBED, len(said[0][0])) for value, said in described.items()}

    def want(value: Value | None, firmness: int, rank: int) -> None:
        if value is None or value.structured or value.from_constructor or rank <= 0:
            return
        if firmness >= wanted.get(value, (-1,))[0]:
            wanted[value] = firmness, rank

    for value in reversed(run.values):
        if value in wanted:
            firmness, rank = wanted[value]
            for operand, change in _changes(value):
                want(operand, firmness, rank - change)
        if value.op not in _DEMAND_NOTHING:
            for operand, firmness, rank in _demands(value):
                want(operand, firmness, rank)
    return {value: rank for value, (_, rank) in wanted.items()}


def _demands(value: Value) -> Iterator[tuple[Value | None, int, int]]:
    op, source = value.op, value.source
    if isinstance(value, AttentionCall):
        signature = CALLS[value.kind]
        for name in signature.data:
            yield value.value_of(name), _USUAL, 4 if value.kind == SDPA else 3
        for attends in signature.attentions:
            yield value.value_of(attends.padding or ""), _USUAL, 2
    elif op == "item" and isinstance(value, Operation) and value.count and source:
        if source.op in ("attr", "size") and ops.is_shape(source):
            yield source.source, _CERTAIN, value.count
    elif op == "permute" and (order := ops.integers(ops.listed(value.arguments, 1, "dims"))):
        yield source, _CERTAIN, len(order)
    elif op == "expand" and (sizes := ops.listed(value.arguments, 1, "size")):
        if integer(sizes[0]) == -1:  # which a new leading axis may not be
            yield source, _CERTAIN, len(sizes)
    elif op in ops.EINOPS and (pattern := ops.einops_pattern(value)):
        if ("...",) not in pattern[0]:
            yield source, _CERTAIN, len(pattern[0])
    elif op == "einsum" and (equation := ops.einsum_equation(value)):
        for subscripts, operand in zip(equation[0], equation[2], strict=True):
            if "..." not in subscripts:
                yield operand, _CERTAIN, len(subscripts)
    elif ops.cuts_patches(value):
        yield source, _USUAL, 4
    elif op == "bmm":
        yield from ((operand, _CERTAIN, 3) for operand in value.inputs())
    elif (kind := ops.kind_of(value)) in RECURRENT:
        yield source, _USUAL, 3
    elif (spatial := ops.spatial_axes(kind)) and kind != "BatchNorm1d":
        yield source, _USUAL, spatial + 2


def _changes(value: Value) -> Iterator[tuple[Value | None, int]]:
    """Operands whose rank follows from the result's, and how many axes the result has more."""
    op, kind, source = value.op, ops.kind_of(value), value.source
    if op == "choice":
        yield from ((arm, 0) for arm in value.inputs())
    elif op in ops.BROADCASTING:
        yield _main_operand(value), 0
    elif op in ("cat", "stack") and isinstance(source, Items):
        yield from ((part, int(op == "stack")) for part in source.inputs())
    elif op == "cat" and source and source.op in ("split", "chunk"):
        yield source.source, 0
    elif op in ("view", "reshape"):
        yield from _leading_axes_kept(value)
    elif op in ("item", "each", "getitem") and source and source.op in ops.SPLITS:
        yield source.source, -(source.op == "unbind")
    elif op == "getitem" and (parts := ops.index_parts(value)):
        if all(isinstance(part, Const) or part.op == "slice" for part in parts):
            yield source, sum(is_none(part) - (integer(part) is not None) for part in parts)
    elif op in ops.REDUCTIONS and integer(ops.axis_argument(value)) is not None:
        yield source, 0 if constant(value.arguments.get(2, "keepdim")) else -1
    elif op == "unflatten" and (sizes := ops.listed(value.arguments, 2, "sizes")):
        yield source, len(sizes) - 1
    elif op == "squeeze" and ops.axis_argument(value):
        yield source, -1
    elif op == "unsqueeze" or kind in ("Embedding", "embedding", "collate"):
        yield source, 1
    elif ops.keeps_rank(value):
        yield source, 0


def _leading_axes_kept(value: Value) -> Iterator[tuple[Value | None, int]]:
    """In `view(*x.shape[:-1], heads, -1)`, `x` has one axis less than the result."""
    first, *rest = ops.listed(value.arguments, 1, "shape", "size") or [value]
    sizes = first.source if first.op == "sizes" else None
    if sizes and sizes.source and sizes.op == "getitem" and ops.is_shape(sizes):
        start, stop, _ = sizes.inputs()[1].inputs()
        whole = sizes.source.op != "getitem" and all(size.op != "sizes" for size in rest)
        if whole and is_none(start) and (dropped := integer(stop) or 0) < 0:
            yield sizes.source.source, len(rest) + dropped


def _main_operand(value: Value) -> Value | None:
    """The data among broadcast operands. Guessing the rank of a scale or a bias would mislead."""
    operands = value.inputs()[1:] if value.op == "where" else value.inputs()
    data = (o for o in operands if not isinstance(o, Const) and not _is_setting(o))
    return next(data, None)


def _is_setting(value: Value) -> bool:
    while not value.structured and not value.from_constructor and value.op != "module":
        if value.op in ("attr", "size", "item") and value.source and ops.is_shape(value.source):
            return True
        if value.source is None or value.op in ops.BROADCASTING or value.op == "call":
            return False
        value = value.source
    return value.op not in ("module", "attention", "items") and (
        value.structured or value.from_constructor
    )
