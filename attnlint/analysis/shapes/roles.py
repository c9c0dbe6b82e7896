"""Evidence for which axis is the batch, the sequence, the heads or the features."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

from attnlint.analysis import operations as ops
from attnlint.analysis.conditions import constant, integer, is_none
from attnlint.analysis.descriptions import NamedAxes
from attnlint.analysis.evidence import Reason, Strength
from attnlint.analysis.graph import AttentionCall, External, Instance, Operation, Run, Value
from attnlint.analysis.shapes import reshapes
from attnlint.analysis.shapes.axes import Axis, Claim, Role, Shape
from attnlint.analysis.shapes.table import Shapes
from attnlint.analysis.signatures import CALLS, RECURRENT

_ROLE_NAMES: dict[Role, re.Pattern[str]] = {
    "batch": re.compile(
        r"b|bs|bsz|bz|b_?size|(?:n|num|mini)?[ _]?batch(?:es)?[ _]?(?:size|sz|dim|num)?"
    ),
    "head": re.compile(r"n_?h|(?:n|num)?[ _]?(?:attention[ _])?heads?(?:_num)?"),
    "sequence": re.compile(
        r"[lst]|(?:\w+[ _])?(?:len|length|steps?|tokens|frames|patches)|seq\w*|time\w*|\w+len"
    ),
    "feature": re.compile(
        r"[cde]|d[ _]\w+|(?:\w+[ _])?(?:dim|channels?|features?|embd|hidden)"
        r"|(?:hidden|embed\w*|feature)[ _]size"
    ),
}
_POOLS = frozenset({"mean", "sum", "max", "amax"})
_MAY_POOL = _POOLS | ops.RESHAPES | {"getitem"}
_SPREADS = ops.TILINGS | ops.EINOPS | {"add"}
_TOKENIZER = re.compile(r"tokeni[sz]er|processor|encode_plus", re.IGNORECASE)

_Found = Iterator[tuple[Axis, Role, Strength]]


@lru_cache(maxsize=4096)
def role_named(name: str) -> Role | None:
    factors = re.split(r"\s*[*\u00d7]\s*|\s+x\s+", name.strip("() #_").lower())
    roles = [next((r for r, p in _ROLE_NAMES.items() if p.fullmatch(f)), None) for f in factors]
    return "batch" if "batch" in roles else roles[0] if len(roles) == 1 else None


def _named(axes: Sequence[Axis], names: Sequence[str]) -> _Found:
    roles = [role_named(name) for name in names]
    strength = Strength.DESCRIBED
    # Torch's docs call the batch N, but so do many authors their tokens or nodes.
    if "batch" not in roles and "N" in names and ("sequence" in roles or len(names) > 3):
        roles[names.index("N")], strength = "batch", Strength.USAGE
    elif list(names[:2]) == ["n", "c"] and len(names) > 3:
        roles[0], strength = "batch", Strength.USAGE
    for axis, role in zip(axes, roles, strict=True):
        if role or "batch" in roles:
            yield axis, role or "other", strength


def role_claims(run: Run, described: NamedAxes, shapes: Shapes) -> Iterator[tuple[Axis, Claim]]:
    for found, reason in (*_by_value(run, shapes, described), *_by_size_names(shapes)):
        for axis, role, strength in found:
            if not axis.is_one:
                yield axis, Claim(role, strength, reason)


def _by_value(run: Run, shapes: Shapes, described: NamedAxes) -> Iterator[tuple[_Found, Reason]]:
    """In the order of execution, since a convolution defers to what was claimed before it."""
    attended, known = False, shapes.known
    for value in run.values:
        shape = shapes.of(value) if value in known else None
        attended |= value.op == "attention"
        for names, reason in described.get(value, ()):
            if shape and len(shape) == len(names):
                yield _named(shape, names), reason
        if shape is None and value.bindings and shapes.measured_by(value):
            yield from _by_variable_names(shapes, value)
        if shape or value.op in ("attention", "einsum") or value.source in known:
            for found, message in _evidence(shapes, value, shape, attended):
                yield found, Reason.at(value, message)


def _by_variable_names(shapes: Shapes, size: Value) -> Iterator[tuple[_Found, Reason]]:
    """`batch = x.size(0)`, or all the names of `b, t, d = x.shape` when its first one comes."""
    together, message = [size], f"`{{code}}` is named `{size.bindings[0].name}`"
    if size.op == "item" and size.source:
        together = [user for user in size.source.users if user.node is size.node and user.bindings]
        message = "the axes are named `{code}`"
    if size is together[0]:
        named = [(axis, s.bindings[0].name) for s in together if (axis := shapes.measured_by(s))]
        axes, names = zip(*named, strict=True)
        yield _named(axes, names), Reason.at(size, message)
        if not any(role_named(name) == "batch" for name in names):
            yield _beside_sequence(shapes, together), Reason.at(size, message)


def _beside_sequence(shapes: Shapes, sizes: Sequence[Value]) -> _Found:
    """With `seq_len = x.size(1)`, an axis 0 that goes unnamed is the batch."""
    named = [size for size in sizes if size.bindings[0].name != "_"]
    for size in (size for size in named if size.bindings[0].name.startswith("seq")):
        shape = shapes.of(size.source) if size.op == "size" else shapes.listed_by(size.source)
        if not shape or len(shape) not in (2, 3) or shapes.measured_by(size) is not shape[1]:
            continue
        if all(shapes.measured_by(other) is not shape[0] for other in named):
            yield shape[0], "batch", Strength.USAGE


def _by_size_names(shapes: Shapes) -> Iterator[tuple[_Found, Reason]]:
    """`torch.randn(batch_size, seq_len, dim)`."""
    for size, axis in shapes.sized_by.items():
        for first in size.bindings[:1] if size.op != "mul" else ():
            name, node, frame = first.name, first.node, first.frame
            is_measured = name == "b" and (size.op == "size" or ops.is_shape(size.source or size))
            if len(name) > 1 or name == "B" or is_measured:
                yield _named([axis], [name]), Reason(frame, node, f"an axis is sized by `{name}`")


def _batch_at(shape: Shape, position: int, strength: Strength) -> _Found:
    for index, axis in enumerate(shape[:2] if position < len(shape) else ()):
        yield axis, "batch" if index == position else "other", strength


def _evidence(
    shapes: Shapes, value: Value, shape: Shape | None, attended: bool
) -> Iterator[tuple[_Found, str]]:
    kind, source = ops.kind_of(value), shapes.of(value.source)
    spatial = 2 if ops.cuts_patches(value) else ops.spatial_axes(kind)
    if isinstance(value, AttentionCall):
        for attends in CALLS[value.kind].attentions:
            mask = shapes.of(value.value_of(attends.padding or ""))
            if mask and len(mask) == 2:
                yield (
                    _batch_at(mask, 0, Strength.DESCRIBED),
                    "a padding mask is (batch, sequence), and this one has the input's axes",
                )
    elif value.op in ops.EINOPS or value.op == "einsum":
        yield _pattern_names(shapes, value, source), "the axes are named in `{code}`"
    elif source and spatial and len(source) == spatial + 2:
        yield _convolved(shapes, value, source), "`{code}` has the batch on its first axis"
    elif source and len(source) == 2 and value.source not in shapes.static and _shifts(value):
        yield _batch_at(source, 0, Strength.USAGE), "`{code}` shifts each sample by one step"
    elif source and len(source) == 3 and kind in RECURRENT:
        if constant(ops.setting(value, "batch_first")) is True:
            yield _batch_at(source, 0, Strength.RECURRENT), "`{code}` is a batch-first RNN"
    elif shape and (position := _batch_by_origin(value)) is not None:
        yield (
            _batch_at(shape, position, Strength.FLOW),
            f"`{{code}}` has the batch on axis {position}",
        )
    elif shape and source and len(source) > len(shape) == 3 and value.op in ("view", "reshape"):
        yield _folded_into_batch(shapes, value, source, shape), "`{code}` keeps the samples first"
    elif source and _makes_tokens_of_a_map(value):
        yield _batch_at(source, 0, Strength.USAGE), "`{code}` makes tokens of a feature map"
    elif source and len(source) == 3 and value.op in _MAY_POOL:
        yield _pooled(shapes, value, source, attended), "`{code}` keeps one result for each sample"
    if shape and len(shape) == 3 and value.op in _SPREADS:
        yield (
            _shared_by_samples(shapes, value, shape),
            "`{code}` gives each sample the same tokens or positions",
        )


def _pattern_names(shapes: Shapes, value: Value, source: Shape | None) -> _Found:
    if value.op == "einsum":
        named = reshapes.einsum_axes(shapes, value)
    else:
        named = reshapes.einops_axes(shapes, value, source) if source else None
    single = {name: axes[0] for name, axes in (named or {}).items() if name != "..."}
    # Some authors run through the alphabet, where `b` is only the second axis.
    if "a" not in single:
        yield from _named(list(single.values()), list(single))


def _convolved(shapes: Shapes, value: Value, source: Shape) -> _Found:
    kind = ops.kind_of(value)
    if "batchnorm" in kind.lower() or "dropout" in kind.lower():
        return  # these treat every axis but the channels alike
    if any(claim.role != "batch" for claim in shapes.claims(source[0])):
        return  # frames or windows, sent through a convolution side by side
    pointwise = kind == "Conv1d" and integer(ops.setting(value, "kernel_size")) == 1
    yield source[0], "batch", Strength.USAGE if pointwise else Strength.FLOW


def _batch_by_origin(value: Value) -> int | None:
    name = value.name if isinstance(value, Operation) else ""
    maker = value.source if value.op in ("item", "getitem") else value
    if maker and maker.op == ("pad_sequence" if maker is value else "pad_packed_sequence"):
        flag = maker.arguments.get(1, "batch_first")
        return 1 if flag is None else {True: 0, False: 1}.get(constant(flag, bool))
    if name == "last_hidden_state" or (name == "input_ids" and from_tokenizer(value)):
        return 0
    if part_of_dense_batch(value) is not None or _is_pretrained_output(value):
        return 0
    while value.source and (
        value.op == "item"
        or (isinstance(value, Operation) and value.op == "getitem" and value.name)
    ):
        value = value.source
    return 0 if value.op == "collate" else None


def _position_in(value: Value) -> int | None:
    return integer(value.inputs()[1]) if value.op in ("item", "getitem") else None


def _maker_of(result: Value | None) -> str:
    """The dotted name of the outside function that returned a value."""
    callee = result.callee if isinstance(result, Operation) else None
    return callee.name if isinstance(callee, External) else ""


def part_of_dense_batch(value: Value) -> int | None:
    """PyG's `to_dense_batch` gives the nodes of each graph, and a mask of the real ones."""
    is_part = value.op in ("item", "getitem")
    is_dense = is_part and _maker_of(value.source).endswith(".to_dense_batch")
    return _position_in(value) if is_dense else None


def _is_pretrained_output(value: Value) -> bool:
    """`model(...)[0]` or `model(...).hidden_states[i]`, for a Hugging Face model."""
    position, result = _position_in(value), value.source
    if position is not None and result and getattr(result, "name", "") == "hidden_states":
        result = result.source
    elif position != 0:
        return False
    model = getattr(result, "callee", None)
    while isinstance(model, Operation) and (model.op in ops.CASTS or model.op == "eval"):
        model = model.source
    return _maker_of(model).startswith("transformers.")


def from_tokenizer(entry: Value) -> bool:
    """Whether `entry` is a key or an attribute of what a tokenizer returned."""
    result = entry.source
    while result and result.op in ops.CASTS:
        result = result.source
    if not isinstance(result, Operation):
        return False
    callee = result.callee
    words = [result.op, *(callee.names() if callee else ())]
    if isinstance(callee, Operation) and callee.callee:
        words.append(getattr(callee.callee, "name", ""))
    return any(_TOKENIZER.search(word) for word in words)


def _summarises(value: Value, depth: int = 0) -> bool:
    """Whether a model goes on to compute with the value or returns it, rather than logs it."""
    if not isinstance(value.frame.receiver, Instance) or depth > 4:
        return False
    if any(operand.value is value for _, operand in value.frame.returns):
        return True
    return any(
        user.op in ("module", "matmul") or (user.op != "stored" and _summarises(user, depth + 1))
        for user in value.users[:4]
    )


def _folded_into_batch(shapes: Shapes, value: Value, source: Shape, shape: Shape) -> _Found:
    """`reshape(-1, n, d)` of a larger tensor that starts with the batch, as for windows."""
    sizes = ops.listed(value.arguments, 1, "shape", "size") or [value]
    is_batch = {claim.role for claim in shapes.claims(source[0])} == {"batch"}
    if is_batch and integer(sizes[0]) == -1 and not any(a.contains(source[0]) for a in shape[1:]):
        yield shape[0], "batch", Strength.USAGE


def _makes_tokens_of_a_map(value: Value) -> bool:
    """`x.flatten(2)`, and then the channels are moved to the end."""
    flat = value.source
    if value.op not in ops.PERMUTATIONS or flat is None or flat.op != "flatten":
        return False
    start, end = flat.arguments.get(1, "start_dim"), flat.arguments.get(2, "end_dim")
    return integer(start) == 2 and end is None and (ops.permutation(value, 3) or [])[-1:] == [1]


def _pooled(shapes: Shapes, value: Value, source: Shape, attended: bool) -> _Found:
    """Before any attention, `x[0]` or `x.mean(0)` is as likely to be about the samples."""
    gone = None
    if value.op in _POOLS and (index := integer(ops.axis_argument(value))) is not None:
        gone = index % 3
    elif value.op == "getitem" and (parts := ops.index_parts(value)):
        picked = [i for i, part in enumerate(parts[:2]) if _picks_an_end(part)]
        others = [part for i, part in enumerate(parts) if i not in picked]
        whole = all(ops.is_whole_slice(part) or constant(part) is ... for part in others)
        gone = picked[0] if len(picked) == 1 and whole and constant(parts[0]) is not ... else None
    elif value.op in ops.RESHAPES and (shape := shapes.of(value)) and _joins_last_axes(value):
        gone = 1 if len(shape) == 2 and shape[0] is source[0] else None
    if gone is None or gone not in ((0, 1) if attended else (1,)):
        return
    if not source[gone].is_one and value.source not in shapes.static and _summarises(value):
        yield from _batch_at(source, 1 - gone, Strength.USAGE)


def _joins_last_axes(reshape: Value) -> bool:
    """`view(-1, n)` may regroup any of the axes, unless `n` is a product or a number."""
    sizes = ops.listed(reshape.arguments, 1, "shape", "size") or []
    if len(sizes) != 2 or integer(sizes[0]) != -1:
        return True
    return sizes[1].op == "mul" or integer(sizes[1]) is not None


def _shifts(value: Value) -> bool:
    """`ids[:, :-1]`, the input of teacher forcing."""
    parts = (ops.index_parts(value) or []) if value.op == "getitem" else []
    if len(parts) != 2 or not ops.is_whole_slice(parts[0]) or parts[1].op != "slice":
        return False
    return [integer(bound) for bound in parts[1].inputs()] == [None, -1, None]


def _picks_an_end(index: Value) -> bool:
    if index.op == "slice":
        start, stop, _ = index.inputs()
        return integer(stop) == 1 or (integer(start) == -1 and is_none(stop))
    return integer(index) in (0, -1)


def _shared_by_samples(shapes: Shapes, value: Value, shape: Shape) -> _Found:
    """Position tables and class tokens are broadcast or repeated along the batch."""
    for operand in value.inputs()[: 2 if value.op == "add" else 1]:
        table = shapes.of(operand) if operand in shapes.static else None
        if not table or len(table) not in (2, 3) or value.frame.constructing:
            continue
        single = [True] * (3 - len(table)) + [axis.is_one for axis in table]
        spread = [i for i in (0, 1) if single[i] and not shape[i].is_one]
        if len(spread) == 1 and not single[2] and (value.op != "add" or value not in shapes.static):
            # The sequence-first table of torch's tutorial is often added to batch-first data.
            is_weak = value.op == "add" and spread == [1]
            yield shape[spread[0]], "batch", Strength.CONVENTION if is_weak else Strength.USAGE
