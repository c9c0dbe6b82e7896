"""ATN305: a mask whose axes its callee rejects or misreads."""

from collections.abc import Iterator
from typing import NamedTuple

import libcst as cst

from attnlint.analysis import operations as ops
from attnlint.analysis.callers import Visit
from attnlint.analysis.conditions import integer
from attnlint.analysis.evidence import Reason
from attnlint.analysis.graph import AttentionCall, Operation, Value
from attnlint.analysis.layouts import agreed_flag, layout_of
from attnlint.analysis.masks import forms
from attnlint.analysis.masks.origins import lineage
from attnlint.analysis.nullness import present
from attnlint.analysis.settings import head_counts
from attnlint.analysis.shapes.axes import Axis, Shape
from attnlint.analysis.signatures import SDPA, Attends
from attnlint.analysis.sites import FileFacts
from attnlint.checks.mask_access import is_under_test_of, mask_in
from attnlint.checks.mask_slots import (
    given_mask,
    is_optional,
    mask_slots,
    misplacement,
    visits_with_mask,
    why_batch_by_keys,
)
from attnlint.checks.reporting import argument_name, code_of, finding, fix_from
from attnlint.findings import Edit, Finding

_Visit = Visit[AttentionCall]
_COUNTING = ("arange", "eye", "generate_square_subsequent_mask")


class _Fault(NamedTuple):
    problem: str
    """What follows the mask's name in the message."""
    effect: str
    remedy: str
    reasons: tuple[Reason, ...] = ()
    edits: tuple[Edit, ...] = ()


def mask_shape(file: FileFacts) -> Iterator[Finding]:
    reported: set[object] = set()
    for site, attends, slot in mask_slots(file):
        faults = [(v, _fault(v, attends, slot)) for v in visits_with_mask(site, slot)]
        visit, fault = next(((v, fault) for v, fault in faults if fault), (None, None))
        if visit is None or fault is None or (site, fault.edits or slot) in reported:
            continue
        reported.add((site, fault.edits or slot))
        agreed = all(other and other.edits == fault.edits for _, other in faults)
        yield finding(
            "mask-shape",
            visit.value,
            f"`{argument_name(visit.value, slot)}` {fault.problem}",
            fault.effect,
            fault.reasons,
            fix_from("unsafe", fault.remedy, fault.edits) if agreed else None,
            fault.remedy,
        )


def _fault(visit: _Visit, attends: Attends, slot: str) -> _Fault | None:
    call, value = visit.value, given_mask(visit, slot)
    if value is None or misplacement(visit, attends, slot) is not None:
        return None
    if is_under_test_of(call, "ndim", "dim"):
        return None
    if slot == attends.padding:
        return _padding_rank(visit, slot, value) or _transposed_padding(visit, attends, slot)
    if call.kind == SDPA:
        return _misread_by_sdpa(visit, slot, value) or _sized_by_batch(visit, attends)
    return _module_rank(visit, attends, value) or _sized_by_batch(visit, attends)


def _rank(visit: _Visit, slot: str, value: Value) -> int | None:
    """The rank, if the code that builds the mask shows it."""
    *_, origin = forms.same_shaped(value)
    shape = visit.facts.shapes.of(value)
    if shape and forms.has_built_rank(value):
        return len(shape)
    if mask_in(visit, slot).marks and (rank := forms.padding_rank(visit.facts.masks, value)):
        return rank
    return len(shape) if shape and any(map(forms.added_axes, (origin, *origin.inputs()))) else None


def _rewritten(visit: _Visit, slot: str, suffix: str) -> tuple[Edit, ...]:
    """Edits that put `suffix` after the argument, wherever it is not None."""
    call = visit.value
    code, node = code_of(call), call.named[slot].node
    if node is None:
        return ()
    if not is_optional([visit], slot):
        return (code.replace(node, code.atom(node) + suffix),)
    first, later = code.reusable(node, "mask")
    return (code.replace(node, f"None if {first} is None else {later}{suffix}"),)


def _padding_rank(visit: _Visit, slot: str, value: Value) -> _Fault | None:
    rank = _rank(visit, slot, value)
    if rank is None or rank < 3:
        return None
    only_widened = forms.padding_rank(visit.facts.masks, value) == rank
    return _Fault(
        f"has {rank} axes, but `{slot}` takes (batch, keys)",
        "it raises",
        "drop the axes of size 1",
        mask_in(visit, slot).reasons,
        _rewritten(visit, slot, ".flatten(1)") if only_widened else (),
    )


def _module_rank(visit: _Visit, attends: Attends, value: Value) -> _Fault | None:
    slot = attends.mask
    rank, shape = _rank(visit, slot, value), visit.facts.shapes.of(value)
    if rank == 3:
        is_shared = shape and _starts_with_one(shape, value) and mask_in(visit, slot).is_known
        is_per_sample = shape and _is_the_batch(visit, attends, shape[0])
        is_widened = forms.padding_rank(visit.facts.masks, value) == 3
        lacks_heads = is_shared or is_per_sample or is_widened
        if not lacks_heads or 1 in map(integer, head_counts(visit.value)):
            return None
    elif rank is None or rank < 4:
        return None
    has = "no axis for the heads" if rank == 3 else f"{rank} axes"
    return _Fault(
        f"has {has}, but `{slot}` takes (queries, keys) or (batch * heads, queries, keys)",
        "it raises",
        "give it one of those shapes; `repeat_interleave(heads, dim=0)` spreads samples over heads",
        mask_in(visit, slot).reasons,
    )


def _is_the_batch(visit: _Visit, attends: Attends, axis: Axis) -> bool:
    of_keys = batch_and_keys(visit, attends)
    return axis is of_keys[0] if of_keys else forms.is_batch(visit.facts.shapes, axis)


def _starts_with_one(shape: Shape, value: Value) -> bool:
    """A term of unknown shape, such as a bias for each head, may have widened the axis."""
    *_, origin = lineage(value)
    return shape[0].is_one and origin.op != "add"


def _misread_by_sdpa(visit: _Visit, slot: str, value: Value) -> _Fault | None:
    shapes, query = visit.facts.shapes, visit.value.value_of("query")
    queries, shape = shapes.of(query), shapes.of(value)
    if queries is None or len(queries) not in (3, 4) or queries[0].is_one:
        return None
    is_certain = forms.has_built_rank(query)
    if (reasons := why_batch_by_keys(visit, slot, value)) is not None:
        index = "[:, None, None, :]" if len(queries) == 4 else "[:, None, :]"
        return _Fault(
            "is (batch, keys), but SDPA reads a mask of two axes as (queries, keys)",
            "it raises, or hides the wrong positions where the batch size equals the length",
            f"index it with `{index}`",
            tuple(reasons),
            _rewritten(visit, slot, index) if is_certain else (),
        )
    if len(queries) != 4 or not is_certain:
        return None
    rows = shape[0] if shape and len(shape) == 3 else None
    per_sample = rows and (rows is queries[0] or forms.is_batch(shapes, rows))
    if per_sample or _is_widened_once(visit, slot, value):
        return _Fault(
            "is (batch, queries, keys), but SDPA reads its first axis as the heads",
            "it raises, or gives each head one sample's mask where there are as many of each",
            "add an axis for the heads with `.unsqueeze(1)`",
            mask_in(visit, slot).reasons,
            _rewritten(visit, slot, ".unsqueeze(1)"),
        )
    return None


def _is_widened_once(visit: _Visit, slot: str, value: Value) -> bool:
    return bool(mask_in(visit, slot).marks) and forms.padding_rank(visit.facts.masks, value) == 3


def batch_and_keys(visit: _Visit, attends: Attends) -> tuple[Axis, Axis] | None:
    """The two axes as the callee reads them, unless that reading is itself the fault."""
    call, shapes = visit.value, visit.facts.shapes
    keys = shapes.of(call.value_of(attends.key))
    if call.kind == SDPA:
        return (keys[0], keys[-2]) if keys and len(keys) == 4 else None
    flag = agreed_flag(call)
    if flag is None or keys is None or len(keys) != 3 or keys[0] is keys[1]:
        return None
    if (layout := layout_of(shapes, keys)) and layout.batch_first != flag.batch_first:
        return None
    return (keys[0], keys[1]) if flag.batch_first else (keys[1], keys[0])


def _transposed_padding(visit: _Visit, attends: Attends, slot: str) -> _Fault | None:
    shapes, call = visit.facts.shapes, visit.value
    shape = shapes.of(given_mask(visit, slot))
    if shape is None or shape[::-1] != batch_and_keys(visit, attends):
        return None
    layout = layout_of(shapes, shapes.of(call.value_of(attends.key)))
    return _Fault(
        f"is (keys, batch), but `{slot}` takes (batch, keys) in either layout",
        "it raises, or hides the wrong positions where the batch size equals the length",
        "transpose it" if layout else "transpose it, or set `batch_first` to match the input",
        layout.reasons if layout else (),
        _rewritten(visit, slot, ".T") if layout else (),
    )


def _sized_by_batch(visit: _Visit, attends: Attends) -> _Fault | None:
    call, shapes = visit.value, visit.facts.shapes
    for option in present(call.value_of(attends.mask), call.guard.facts):
        shape = shapes.of(option) or ()
        axes = batch_and_keys(visit, attends) if len(shape) > 1 and shape[-1] is shape[-2] else None
        if not axes or shape[-1] is not axes[0] or axes[0].is_one or shapes.same_length(*axes):
            continue
        sizes = list(dict.fromkeys(_sizes_in(visit, option, axes[0])))
        flag = agreed_flag(call)
        is_sure = (
            flag is None
            or flag.explicit
            or layout_of(shapes, shapes.of(call.value_of(attends.key)))
        )
        edits = [_resized(visit, size, axes[1]) for size in sizes] if is_sure else []
        return _Fault(
            "is sized by the axis that the call treats as the batch",
            "it raises unless the batch size equals the length",
            "size it by the sequence axis" + ("" if is_sure else ", or set `batch_first=True`"),
            tuple(Reason.at(size, "it is sized by `{code}`") for size in sizes[:1]),
            () if None in edits else tuple(filter(None, edits)),
        )
    return None


def _sizes_in(visit: _Visit, value: Value, axis: Axis, depth: int = 0) -> Iterator[Value]:
    """The measurements of `axis` from which a mask was built."""
    if visit.facts.shapes.measured_by(value) is axis:
        yield value
    elif depth < 12 and not forms.is_about_a_tensor(value):
        for operand in value.inputs():
            yield from _sizes_in(visit, operand, axis, depth + 1)


def _resized(visit: _Visit, size: Value, keys: Axis) -> Edit | None:
    """Make `x.size(0)`, `x.shape[0]` or `len(x)` measure the keys, if only masks depend on it."""
    builders = ops.CREATIONS | {*_COUNTING, "items", "slice"}
    if not isinstance(size, Operation) or any(user.op not in builders for user in size.users):
        return None
    if len(set(size.users)) > 2 or not all(map(_builds_square, size.users)):
        return None
    tensor = size.source.source if size.op == "getitem" and size.source else size.source
    shape, code = visit.facts.shapes.of(tensor) or (), code_of(size)
    if keys not in shape:
        return None
    match size.node:
        case cst.Call(cst.Name("len"), [argument]):
            return code.replace(size.node, f"{code.atom(argument.value)}.size({shape.index(keys)})")
        case cst.Call(cst.Attribute(), [argument]):
            return code.replace(argument.value, str(shape.index(keys)))
        case cst.Subscript(_, [cst.SubscriptElement(cst.Index(index))]):
            return code.replace(index, str(shape.index(keys)))
    return None


def _builds_square(user: Value) -> bool:
    """`ones(n, n)` is part of the mask; `zeros(n, width)` is something else for each sample."""
    sizes = [operand.value for operand in user.arguments.positional] or user.inputs()
    return user.op in (*_COUNTING, "slice") or len(sizes) > len(set(sizes))
