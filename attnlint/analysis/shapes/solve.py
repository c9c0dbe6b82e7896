"""Each tensor's axes, worked out forwards from those of its operands."""

from collections.abc import Callable, Sequence
from functools import partial

from attnlint.analysis import operations as ops
from attnlint.analysis.conditions import constant, integer, is_none
from attnlint.analysis.descriptions import NamedAxes
from attnlint.analysis.graph import AttentionCall, Const, Instance, Items, Operation, Run, Value
from attnlint.analysis.shapes import reshapes
from attnlint.analysis.shapes.axes import Axis, Shape, one
from attnlint.analysis.shapes.ranks import wanted_ranks
from attnlint.analysis.shapes.roles import role_claims
from attnlint.analysis.shapes.table import Shapes
from attnlint.analysis.signatures import CALLS, RECURRENT, SDPA

_MAKES_STATIC = ops.CREATIONS | {"arange", "eye", "generate_square_subsequent_mask"}


def solve_shapes(run: Run, described: NamedAxes) -> Shapes:
    ranks = wanted_ranks(run, described)
    shapes = Shapes(ranks, partial(role_claims, run, described))
    for value in run.values:
        shape = None
        if rule := _RULES.get(value.op):
            shape = rule(shapes, value)
        elif value.source in shapes.known:
            shape = _from_source(shapes, value)
        if shape is None and value in ranks:
            shape = tuple([Axis() for _ in range(ranks[value])])
        if shape is not None:
            shapes.known[value] = shape
            if _is_static(shapes, value):
                shapes.static.add(value)
    return shapes


def _is_static(shapes: Shapes, value: Value) -> bool:
    if value.from_constructor or value.op in _MAKES_STATIC:
        return not value.op.startswith("rand") or value.from_constructor
    if value.op == "attr":
        return True
    if shapes.static.isdisjoint(value.inputs()):
        return False
    tensors = [operand for operand in value.inputs() if operand in shapes.known]
    return (
        value.op != "call"
        and all(t in shapes.static for t in tensors)
        and (
            value.op not in ops.BROADCASTING
            or len(tensors) > 1
            or any(isinstance(o, Const) for o in value.inputs())
        )
    )


def _from_source(shapes: Shapes, value: Value) -> Shape | None:
    source = shapes.of(value.source) or ()
    if unary := _UNARY_RULES.get(value.op):
        return unary(shapes, value, source)
    kind = ops.kind_of(value)
    if ops.keeps_shape(value):
        return source
    if ops.spatial_axes(kind) and len(source) > 2:
        return _spatial(value, kind, source)
    return _through_module(value, kind, source) if source else None


def _spatial(value: Value, kind: str, source: Shape) -> Shape:
    if "norm" in kind.lower() or "dropout" in kind.lower():
        return source
    channels = source[1]
    if "conv" in kind.lower():
        _learn_size(channels, ops.setting(value, "in_channels"))
        channels = Axis(ops.setting(value, "out_channels"))
    return (source[0], channels, *(Axis() for _ in source[2:]))


def _learn_size(axis: Axis, size: Value | None) -> None:
    if axis.size is None and not axis.parts:
        axis.size = size


def _through_module(value: Value, kind: str, source: Shape) -> Shape | None:
    if kind in ("Embedding", "embedding", "one_hot"):
        return (*source, Axis(ops.setting(value, "embedding_dim")))
    if ops.cuts_patches(value):
        return (source[0], Axis(), Axis())
    if kind in ("interpolate", "Upsample", "PixelShuffle", "PixelUnshuffle"):
        return (source[0], *(Axis() for _ in source[1:]))
    if kind not in (*ops.FEATURE_MODULES, *RECURRENT, "linear"):
        return None
    _learn_size(source[-1], ops.setting(value, "in_features"))
    return (*source[:-1], Axis(ops.setting(value, "out_features")))


def broadcast(
    shapes: Shapes, value: Value, operands: Sequence[Value] | None = None
) -> Shape | None:
    operands = operands or value.inputs()
    if shapes.known.keys().isdisjoint(operands):
        return None
    operands = [o for o in operands if not isinstance(o, Const)]
    known = {o: shape for o in operands if (shape := shapes.of(o)) is not None}
    if not known:
        return None
    rank = max(map(len, known.values()))
    unknown = [o for o in operands if o not in known and not _is_number(shapes, o)]
    if unknown:
        wanted = shapes.wanted_ranks.get(value, 0)
        if not wanted and (rank < 3 or all(operand in shapes.static for operand in known)):
            return None
        rank = max(rank, wanted)
    ordered = sorted(known, key=lambda operand: operand in shapes.static)
    result = []
    for index in range(-rank, 0):
        column = [(o, known[o][index]) for o in ordered if len(known[o]) >= -index]
        long = [(operand, axis) for operand, axis in column if not axis.is_one]
        for operand, axis in long[1:]:
            if operand not in shapes.static:
                long[0][1].unite(axis)
        result.append(long[0][1] if long else Axis() if unknown else one())
    return tuple(result)


def _is_number(shapes: Shapes, value: Value) -> bool:
    if value.structured or value.from_constructor or shapes.measured_by(value):
        return True
    if value.op == "attr":
        return value.source is not None and (
            value.source.op == "finfo" or _is_number(shapes, value.source)
        )
    arithmetic = value.op in ("add", "sub", "mul", "div", "floordiv", "pow", "sqrt", "neg")
    return (
        arithmetic
        and not shapes.of(value)
        and all(_is_number(shapes, o) for o in value.inputs() if not o.inputs() or o.op != value.op)
    )


def _choice(shapes: Shapes, value: Value) -> Shape | None:
    """Where the arms' axes differ, the result has one of its own."""
    if shapes.known.keys().isdisjoint(value.inputs()):
        return None
    arms = [shapes.of(arm) for arm in value.inputs() if not is_none(arm)]
    first, last = (arms[0], arms[-1]) if arms else (None, None)
    if first is None or last is None or len(first) != len(last):
        return None
    return tuple([_either(shapes, a, b) for a, b in zip(first, last, strict=True)])


def _either(shapes: Shapes, first: Axis, second: Axis) -> Axis:
    if first is second:
        return first
    if first.is_one and second.is_one:
        return one()
    sized = first.size is not None and shapes.same_length(first, second)
    return Axis(first.size if sized else None)


def _position(value: Value | None, rank: int, default: int | None = None) -> int | None:
    index = integer(value) if value else default
    return index % rank if index is not None and -rank <= index < rank else None


def _join(shapes: Shapes, value: Value) -> Shape | None:
    items = value.arguments.get(0, "tensors")
    if items and items.op in ("split", "chunk") and value.op == "cat":
        piece = _split_piece(shapes, items) or ()
        index = _position(ops.axis_argument(value), len(piece), 0)
        return None if index is None else (*piece[:index], Axis(), *piece[index + 1 :])
    parts = items.inputs() if isinstance(items, Items) else []
    known = [(part, shape) for part in parts if (shape := shapes.of(part))]
    known.sort(key=lambda entry: entry[0] in shapes.static)
    if not known or any(len(shape) != len(known[0][1]) for _, shape in known):
        return None
    first = known[0][1]
    index = _position(ops.axis_argument(value), len(first) + (value.op == "stack"), 0)
    if index is None:
        return None
    for part, shape in known[1:]:
        for position, (kept, other) in enumerate(zip(first, shape, strict=True)):
            if (value.op == "stack" or position != index) and part not in shapes.static:
                kept.unite(other)
    return (*first[:index], Axis(), *first[index + (value.op == "cat") :])


def _piece(shapes: Shapes, value: Value) -> Shape | None:
    """One element of a split, of a reduction's `(values, indices)`, or of a tensor."""
    whole = value.source
    if whole is None:
        return None
    if whole.op in ("max", "min") and ops.axis_argument(whole) and whole not in shapes.known:
        source = shapes.of(whole.source)
        return _reduce(shapes, whole, source) if source else None
    if whole.op not in ops.SPLITS:
        source = shapes.of(whole)
        if value.op == "getitem":
            return _index(shapes, value, source) if source else None
        return source[1:] if source and value.op != "attr" else None
    return _split_piece(shapes, whole)


def _split_piece(shapes: Shapes, whole: Value) -> Shape | None:
    source = shapes.of(whole.source) or ()
    position = 1 if whole.op == "unbind" else 2
    index = _position(ops.axis_argument(whole, position), len(source), 0)
    if index is None:
        return None
    if whole.op == "unbind":
        return (*source[:index], *source[index + 1 :])
    amount = whole.arguments.get(1, "chunks", "split_size", "split_size_or_sections")
    axis = Axis()
    if amount and not amount.structured and amount.op != "items":
        chunk = shapes.extent(source[index]).over(shapes.size(amount))
        axis = Axis(chunk if whole.op == "chunk" else amount)
    return (*source[:index], axis, *source[index + 1 :])


def _attribute(shapes: Shapes, value: Value) -> Shape | None:
    name, owner = getattr(value, "name", ""), value.source
    if name == "weight" and isinstance(owner, Instance) and owner.kind == "Embedding":
        return tuple(Axis(owner.attributes.get(n)) for n in ("num_embeddings", "embedding_dim"))
    return _piece(shapes, value) if name == "values" else None


def _index(shapes: Shapes, value: Value, source: Shape) -> Shape | None:
    parts = ops.index_parts(value)
    if parts is None:
        return None
    remaining, result = list(source), []
    for number, part in enumerate(parts):
        if is_none(part):
            result.append(one())
        elif constant(part) is ...:
            after = sum(not is_none(later) for later in parts[number + 1 :])
            result += [remaining.pop(0) for _ in range(len(remaining) - after)]
        elif not remaining:
            return None
        elif part.op == "slice":
            result.append(_sliced(shapes, remaining.pop(0), part))
        elif integer(part) is not None or _is_loop_index(part):
            remaining.pop(0)
        else:
            return None
    return (*result, *remaining)


def _is_loop_index(value: Value) -> bool:
    return value.op == "each" and value.source is not None and value.source.op == "builtins.range"


def _sliced(shapes: Shapes, axis: Axis, span: Value) -> Axis:
    if ops.is_whole_slice(span):
        return axis
    lower, upper, step = span.inputs()
    start = 0 if is_none(lower) else integer(lower)
    stop = 0 if is_none(upper) else integer(upper)
    if start is not None and stop is not None and stop - start == 1 and is_none(step):
        return one()
    if start == 0 and is_none(step) and (measured := shapes.measured_by(upper)):
        return measured
    return Axis()


def _reduce(shapes: Shapes, value: Value, source: Shape) -> Shape | None:
    given = ops.axis_argument(value)
    axes = ops.integers(given.inputs() if isinstance(given, Items) else [given] if given else None)
    if not axes or not all(-len(source) <= axis < len(source) for axis in axes):
        return None
    gone = {axis % len(source) for axis in axes}
    keep = constant(value.arguments.get(2, "keepdim", "keepdims"))
    return tuple(one() if i in gone else a for i, a in enumerate(source) if keep or i not in gone)


def _unsqueeze(shapes: Shapes, value: Value, source: Shape) -> Shape | None:
    index = _position(ops.axis_argument(value), len(source) + 1)
    return None if index is None else (*source[:index], one(), *source[index:])


def _squeeze(shapes: Shapes, value: Value, source: Shape) -> Shape | None:
    index = _position(ops.axis_argument(value), len(source))
    wanted = shapes.wanted_ranks.get(value)
    if index is None or (wanted == len(source) and not source[index].is_one):
        return None
    return (*source[:index], *source[index + 1 :])


def _permute(shapes: Shapes, value: Value, source: Shape) -> Shape | None:
    order = ops.permutation(value, len(source))
    return tuple(source[index] for index in order) if order else None


def _pad(shapes: Shapes, value: Value, source: Shape) -> Shape | None:
    amounts = value.arguments.get(1, "pad")
    if not isinstance(amounts, Items) or not amounts.complete:
        return None
    grown = {i // 2 for i, amount in enumerate(amounts.inputs()) if integer(amount) != 0}
    return tuple(Axis() if len(source) - 1 - i in grown else a for i, a in enumerate(source))


def _create(shapes: Shapes, value: Value) -> Shape | None:
    is_method = isinstance(value, Operation) and value.callee is None  # `x.new_zeros(...)`
    if value.op in ("full", "randint"):
        given = next(
            (v for v in value.inputs()[is_method:] if isinstance(v, Items) or ops.is_shape(v)), None
        )
        sizes = given.inputs() if isinstance(given, Items) else [given] if given else None
    else:
        sizes = ops.listed(value.arguments, int(is_method), "size")
    axes = reshapes.written_axes(shapes, sizes)
    return tuple(axis or Axis() for axis in axes) if axes else None


def _counted(shapes: Shapes, value: Value) -> Shape | None:
    """`arange(n)`, and the square results `eye(n)` and `generate_square_subsequent_mask(n)`."""
    sizes = [o.value for o in value.arguments.positional if not isinstance(o.value, Instance)]
    if value.op == "arange":
        sizes = sizes[1:] if len(sizes) == 2 and integer(sizes[0]) == 0 else sizes
        return (shapes.axis_for(sizes[0]) if len(sizes) == 1 else Axis(),)
    size = sizes[0] if sizes else value.arguments.get(None, "sz", "n")
    return (shapes.axis_for(size),) * 2 if size else None


def _matmul(shapes: Shapes, value: Value) -> Shape | None:
    operands = [operand.value for operand in value.arguments.positional[-2:]]
    left, right = (shapes.of(o) for o in operands) if len(operands) == 2 else (None, None)
    if left and right is None and operands[1].from_constructor:
        return (*left[:-1], Axis())
    known = left or right
    if known and len(known) >= 4 and not (left and right) and shapes.static.isdisjoint(operands):
        return (*known[:-1], Axis()) if left else (*known[:-2], Axis(), known[-1])
    if not left or not right or min(len(left), len(right)) < 2:
        return None
    if not shapes.static.intersection(operands):
        for first, second in zip(left[-3::-1], right[-3::-1], strict=False):
            first.unite(second)
    leading = max(left, right, key=len)[:-2]
    return (*leading, left[-2], right[-1])


def _attention(shapes: Shapes, value: Value) -> Shape | None:
    assert isinstance(value, AttentionCall)
    shape = shapes.of(value.value_of(CALLS[value.kind].result))
    values = shapes.of(value.value_of("value"))
    return (*shape[:-1], values[-1]) if shape and values and value.kind == SDPA else shape


def _collate(shapes: Shapes, value: Value) -> Shape | None:
    sample = shapes.of(value.source)
    return None if sample is None else (Axis(), *sample)


_RULES: dict[str, Callable[[Shapes, Value], Shape | None]] = {
    **dict.fromkeys(ops.BROADCASTING, broadcast),
    **dict.fromkeys(("view", "reshape", "view_as", "reshape_as"), reshapes.reshape),
    **dict.fromkeys(ops.TILINGS, reshapes.tile),
    **dict.fromkeys(ops.CREATIONS, _create),
    **dict.fromkeys(("arange", "eye", "generate_square_subsequent_mask"), _counted),
    **dict.fromkeys(("matmul", "bmm", "mm", "baddbmm"), _matmul),
    **dict.fromkeys(("cat", "stack"), _join),
    **dict.fromkeys(("item", "each", "getitem"), _piece),
    "attr": _attribute,
    "attention": _attention,
    "choice": _choice,
    "collate": _collate,
    "einsum": reshapes.einsum,
}
_UNARY_RULES: dict[str, Callable[[Shapes, Value, Shape], Shape | None]] = {
    **dict.fromkeys(ops.REDUCTIONS - {"max", "min"}, _reduce),
    **dict.fromkeys(ops.PERMUTATIONS, _permute),
    **dict.fromkeys(ops.EINOPS, reshapes.einops),
    "flatten": reshapes.flatten,
    "pad": _pad,
    "squeeze": _squeeze,
    "unflatten": reshapes.unflatten,
    "unsqueeze": _unsqueeze,
}
