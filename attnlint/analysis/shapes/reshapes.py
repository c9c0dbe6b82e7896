"""What `view`, `reshape`, `flatten`, tiling, einops and einsum do to axes."""

from collections.abc import Sequence

from attnlint.analysis import operations as ops
from attnlint.analysis.conditions import integer
from attnlint.analysis.graph import Value
from attnlint.analysis.shapes.axes import Axis, Shape, merged, one, product
from attnlint.analysis.shapes.table import Shapes


def written_axes(shapes: Shapes, sizes: Sequence[Value] | None) -> list[Axis | None] | None:
    """The axes that a list of sizes names. None stands for -1."""
    axes: list[Axis | None] = []
    for size in sizes or ():
        if size.op == "sizes" or ops.is_shape(size):
            listed = shapes.listed_by(size.source if size.op == "sizes" else size)
            if listed is None:
                return None
            axes += listed
        elif len(sizes or ()) == 1 and integer(size) is None and not shapes.measured_by(size):
            return None  # may be a whole shape
        else:
            axes.append(None if integer(size) == -1 else shapes.axis_for(size))
    return axes if sizes else None


def reshape(shapes: Shapes, value: Value) -> Shape | None:
    if value.op.endswith("_as"):
        return shapes.of(value.arguments.get(1, "other"))
    target = written_axes(shapes, ops.listed(value.arguments, 1, "shape", "size"))
    if target is None:
        return None
    source = shapes.of(value.source)
    return _aligned(shapes, list(source), target) if source else tuple(a or Axis() for a in target)


def _aligned(shapes: Shapes, source: list[Axis], target: list[Axis | None]) -> Shape:
    """Pair off the axes that stay at each end, and work out what lies between."""
    ends: list[list[Axis]] = [[], []]
    source = [axis for axis in source if not axis.is_one]
    for end, kept in zip((0, -1), ends, strict=True):
        while target and (axis := target[end]):
            if axis.is_one:
                kept.append(axis)
            elif (
                source
                and shapes.same_length(source[end], axis)
                and not _elsewhere(axis, source, end)
            ):
                kept.append(source.pop(end))
            else:
                break
            target.pop(end)
    return (*ends[0], *_regrouped(shapes, source, target), *ends[1][::-1])


def _elsewhere(axis: Axis, source: Sequence[Axis], position: int) -> bool:
    return axis is not source[position] and axis in source


def _regrouped(shapes: Shapes, source: list[Axis], target: list[Axis | None]) -> list[Axis]:
    named = [axis for axis in target if axis]
    if len(target) == 1:
        whole = merged(source)
        if named and len(source) > 1 and named[0].parts:
            return named  # the order of its factors says nothing about the order in memory
        if named and source:
            whole.unite(named[0])
        return [whole if source else named[0] if named else whole]
    if len(source) == 2 and target[:1] == [None] and not _overlap(named, source):
        return [source[0], *_regrouped(shapes, source[1:], target[1:])]
    result = named
    if None in target:
        inferred = _inferred(shapes, source, named)
        result = [axis or inferred for axis in target]
    if len(source) == 1:
        source[0].split([axis for axis in result if not axis.is_one])
    return result


def _overlap(first: Sequence[Axis], second: Sequence[Axis]) -> bool:
    return any(a.contains(b) or b.contains(a) for a in first for b in second)


def _inferred(shapes: Shapes, source: Sequence[Axis], named: Sequence[Axis]) -> Axis:
    """The axis that -1 stands for."""
    rest = product(map(shapes.extent, source)).over(product(map(shapes.extent, named)))
    unnamed = (a for a in source for a in (a, *a.leaves()) if a not in named)
    return next((axis for axis in unnamed if shapes.extent(axis).equals(rest)), Axis(rest))


def flatten(shapes: Shapes, value: Value, source: Shape) -> Shape | None:
    given = value.arguments.get(1, "start_dim"), value.arguments.get(2, "end_dim")
    start, end = (integer(v) if v else default for v, default in zip(given, (0, -1), strict=True))
    if (
        start is None
        or end is None
        or not all(-len(source) <= i < len(source) for i in (start, end))
    ):
        return None
    start, end = start % len(source), end % len(source) + 1
    return (*source[:start], merged(source[start:end]), *source[end:])


def unflatten(shapes: Shapes, value: Value, source: Shape) -> Shape | None:
    index = integer(ops.axis_argument(value))
    target = written_axes(shapes, ops.listed(value.arguments, 2, "sizes"))
    if index is None or target is None or not -len(source) <= index < len(source):
        return None
    index %= len(source)
    return (*source[:index], *_regrouped(shapes, [source[index]], target), *source[index + 1 :])


def tile(shapes: Shapes, value: Value) -> Shape | None:
    source = shapes.of(value.source)
    if value.op == "expand_as":
        return shapes.of(value.arguments.get(1, "other"))
    if value.op == "repeat_interleave":
        index, count = integer(value.arguments.get(2, "dim")), value.arguments.get(1, "repeats")
        if source is None or index is None or count is None or index >= len(source):
            return None
        grown = merged([source[index], shapes.axis_for(count)])
        return tuple(grown if i == index % len(source) else a for i, a in enumerate(source))
    target = written_axes(shapes, ops.listed(value.arguments, 1, "size", "sizes", "dims"))
    if target is None or len(source or ()) > len(target):
        return None
    if source is None:
        expands = value.op in ("expand", "broadcast_to")
        return tuple(axis if axis and expands else Axis() for axis in target)
    padded = [*(one() for _ in range(len(target) - len(source))), *source]
    if value.op in ("repeat", "tile"):
        return tuple(merged([new or Axis(), old]) for old, new in zip(padded, target, strict=True))
    return tuple(new or old for old, new in zip(padded, target, strict=True))


def einops(shapes: Shapes, value: Value, source: Shape) -> Shape | None:
    pattern = ops.einops_pattern(value)
    named = einops_axes(shapes, value, source) if pattern else None
    if pattern is None or named is None:
        return None

    def axes(name: str) -> Sequence[Axis]:
        return named.get(name) or ([] if name == "..." else [_new_axis(shapes, value, name)])

    result: list[Axis] = []
    for group in pattern[1]:
        parts = [axis for name in group for axis in axes(name)]
        result += parts if group == ("...",) else [merged(parts)]
    return tuple(result)


def einops_axes(shapes: Shapes, value: Value, source: Shape) -> dict[str, Sequence[Axis]] | None:
    """The operand's axes under the names on the pattern's left."""
    groups = (ops.einops_pattern(value) or ([], []))[0]
    spans = _spans([group == ("...",) for group in groups], source)
    if spans is None:
        return None
    named: dict[str, Sequence[Axis]] = {}
    for group, span in zip(groups, spans, strict=True):
        if len(group) == 1:
            named[group[0]] = span
        elif group:
            whole = span[0].root
            parts = [_new_axis(shapes, value, name) for name in group]
            # Another pattern may have cut the same axis up before, in the same way or not.
            sizes = [shapes.extent(part) for part in parts if part.size is not None]
            agree = len(whole.parts) == len(parts) and all(
                new.size is None or shapes.same_length(old, new)
                for old, new in zip(whole.parts, parts, strict=True)
            )
            if agree:
                parts = [part.root for part in whole.parts]
            elif len(sizes) == len(parts) - 1:
                rest = shapes.extent(whole).over(product(sizes))
                parts = [Axis(rest) if part.size is None else part for part in parts]
            whole.split(parts)
            named.update({name: [part] for name, part in zip(group, parts, strict=True)})
    return named


def _new_axis(shapes: Shapes, value: Value, name: str) -> Axis:
    size = value.arguments.get(None, name)
    return shapes.axis_for(size) if size else Axis()


def _spans(is_ellipsis: Sequence[bool], source: Shape) -> list[Shape] | None:
    spare = len(source) - is_ellipsis.count(False)
    if spare < 0 or (spare and True not in is_ellipsis):
        return None
    spans, position = [], 0
    for ellipsis in is_ellipsis:
        spans.append(source[position : (position := position + (spare if ellipsis else 1))])
    return spans


def einsum_axes(shapes: Shapes, value: Value) -> dict[str, Sequence[Axis]] | None:
    """The operands' axes under their subscripts."""
    equation = ops.einsum_equation(value)
    if equation is None:
        return None
    named: dict[str, Sequence[Axis]] = {}
    for subscripts, operand in zip(equation[0], equation[2], strict=True):
        shape = shapes.of(operand)
        spans = _spans([name == "..." for name in subscripts], shape) if shape else None
        for name, span in zip(subscripts, spans or (), strict=False):
            first = named.setdefault(name, span)
            if name != "..." and operand not in shapes.static:
                first[0].unite(span[0])
    return named


def einsum(shapes: Shapes, value: Value) -> Shape | None:
    equation, named = ops.einsum_equation(value), einsum_axes(shapes, value)
    if equation is None or named is None or ("..." in equation[1] and "..." not in named):
        return None
    return tuple(axis for name in equation[1] for axis in named.get(name, [Axis()]))
