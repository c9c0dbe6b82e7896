"""Reshapes next to attention that put axes in another order than they have in memory."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from attnlint.analysis import operations as ops
from attnlint.analysis.conditions import integer
from attnlint.analysis.facts import Facts
from attnlint.analysis.graph import Value
from attnlint.analysis.manual.heads import counts_heads, head_axes
from attnlint.analysis.manual.products import Product
from attnlint.analysis.shapes import reshapes
from attnlint.analysis.shapes.axes import Axis, Shape, Size, product
from attnlint.analysis.shapes.table import Shapes
from attnlint.analysis.signatures import CALLS, SDPA

_MOST_STEPS = 60
_VIEWS = ("view", "reshape", "view_as", "reshape_as")
_MOVES = (ops.CASTS | ops.RESHAPES | ops.PERMUTATIONS | ops.SPLITS) | {
    *(
        "choice",
        "rearrange",
        "getitem",
        "item",
        "each",
        "unsqueeze",
        "squeeze",
        "add",
        "mul",
        "div",
    ),
    *("dropout", "Dropout", "LayerNorm", "RMSNorm", "normalize", "output"),
}


class Scramble(NamedTuple):
    step: Value
    kind: Literal["swap", "split", "merge", "misnamed", "unmoved"]
    """`misnamed` is an einops merge of the wrong axis; `unmoved` makes the heads the tokens."""


def scrambles(facts: Facts) -> Iterator[Scramble]:
    inputs, outputs = _ends(facts)
    steps = dict.fromkeys(
        (*_reachable(inputs, forwards=False), *_reachable(outputs, forwards=True))
    )
    views = [s for s in steps if s.op in _VIEWS and not s.from_constructor]
    found = [scramble for step in views for scramble in _by_reshape(facts.shapes, step)]
    yield from found
    for step in views:
        if any(_is_alike(facts.shapes, step, other) for other in found):
            yield Scramble(step, "split")
    for step in steps:
        if step.op == "rearrange" and _merges_wrong_axis(facts.shapes, step):
            yield Scramble(step, "misnamed")
    for scores in _score_products(facts):
        yield from _heads_as_tokens(facts.shapes, scores)


def _ends(facts: Facts) -> tuple[list[Value], list[Value]]:
    """What goes into the run's attentions, and what comes out of them."""
    inputs: list[Value | None] = []
    outputs: list[Value] = [*facts.run.calls]
    for call in facts.run.calls:
        inputs += map(call.value_of, CALLS[call.kind].data)
    for softmax in facts.softmaxes.values():
        if softmax.is_attention:
            inputs += [operand for scores in softmax.products for operand in scores[1:]]
            inputs += [mix.other(weights) for mix, weights in softmax.mixes]
            outputs += [mix.value for mix, _ in softmax.mixes]
    return [value for value in inputs if value], outputs


def _score_products(facts: Facts) -> Iterator[Product]:
    for call in facts.run.calls:
        query, key = call.value_of("query"), call.value_of("key")
        if call.kind == SDPA and query and key:
            yield Product(call, query, key)
    for softmax in facts.softmaxes.values():
        yield from softmax.products if softmax.is_attention else ()


def _reachable(starts: Sequence[Value], forwards: bool) -> Iterator[Value]:
    """The steps around attention that move or rescale its tensors and compute nothing new."""
    for start in dict.fromkeys(starts):
        found = [start]
        for value in found:
            moves = ops.kind_of(value) in _MOVES
            if len(found) > _MOST_STEPS or not (moves or (forwards and value is start)):
                continue
            yield value
            if forwards and value.op != "add":
                nearby = [user for user in value.users if _takes_data(user, value)]
            else:
                nearby = [] if forwards else [o for o in value.inputs() if _takes_data(value, o)]
            found += [other for other in nearby if other not in found]


def _takes_data(step: Value, operand: Value) -> bool:
    return step.source is operand or step.op in ("choice", "add", "mul")


def _by_reshape(shapes: Shapes, step: Value) -> Iterator[Scramble]:
    before, after = shapes.of(step.source), shapes.of(step)
    if not after or step.source in shapes.static or _assumes_length_one(step):
        return
    if before and (
        _swaps(shapes, before, after)
        or _channels_jump(shapes, before, after)
        or _channels_jump(shapes, after, before)
    ):
        yield Scramble(step, "swap")
    elif (before and _heads_jump(shapes, before, after)) or _cuts_features(shapes, step, after):
        yield Scramble(step, "split")
    elif before and (_heads_jump(shapes, after, before) or _joins_tokens(shapes, before, after)):
        yield Scramble(step, "merge")


def _assumes_length_one(step: Value) -> bool:
    """Under `if length == 1`, a reshape does the work of a transpose."""
    tests = (fact for fact, held in step.guard.facts.items() if held == (fact.op == "eq"))
    return any(test.op in ("eq", "ne", "gt") and 1 in map(integer, test.inputs()) for test in tests)


def _is_alike(shapes: Shapes, step: Value, other: Scramble) -> bool:
    """Whether a key or value, of which less is known, is viewed just as a scrambled query is."""
    own, known = shapes.of(step), shapes.of(other.step)
    if not own or not known or step.source is None or other.step.source is None:
        return False
    if step.frame is not other.step.frame or other.kind != "swap":
        return False
    before = shapes.of(other.step.source) or ()
    moved_forward = len(own) == len(known) == len(before) == 4 and before[2] is known[1]
    return (
        moved_forward and own[:2] == known[:2] and step.source.op == other.step.source.op == "input"
    )


def _swaps(shapes: Shapes, before: Shape, after: Shape) -> bool:
    """Whether two whole axes are there before and after, in the opposite order."""
    kept = [a for a in before if before.count(a) == after.count(a) == 1 and not a.is_one]
    return any(
        after.index(first) > after.index(second) and not shapes.same_length(first, second)
        for index, first in enumerate(kept)
        for second in kept[index + 1 :]
    )


def _channels_jump(shapes: Shapes, image: Shape, tokens: Shape) -> bool:
    """Whether the axis that comes before height and width in `image` is the last of `tokens`."""
    if len(image) < 4 or len(tokens) != 3 or tokens[2] is not image[1] or image.count(image[1]) > 1:
        return False
    if any(axis.is_one for axis in (*image[1:], *tokens[:2])):
        return False
    pixels = product(map(shapes.extent, image[2:]))
    return any(shapes.extent(axis).equals(pixels) for axis in tokens[:2])


def _heads_jump(shapes: Shapes, joined: Shape, split: Shape) -> bool:
    """Whether the heads are before the tokens in `split`, and part of what follows in `joined`."""
    for tokens in joined[:-1]:
        if tokens.is_one or joined.count(tokens) != 1 or split[:-1].count(tokens) != 1:
            continue
        here, there = joined.index(tokens), split.index(tokens)
        extra = _remainder(shapes, _leaves(split[:there]), _leaves(joined[:here]))
        if not extra or counts_heads(shapes, tokens):
            continue
        widths = [product(map(shapes.extent, s)) for s in (joined[here + 1 :], split[there + 1 :])]
        if not widths[0].equals(widths[1]) and any(counts_heads(shapes, axis) for axis in extra):
            return True
    return False


def _leaves(axes: Sequence[Axis]) -> list[Axis]:
    return [leaf for axis in axes for leaf in axis.leaves() if not leaf.is_one]


def _remainder(shapes: Shapes, axes: list[Axis], taken: list[Axis]) -> list[Axis] | None:
    """`axes` without those that are as long as the ones `taken`; None if one is missing."""
    for axis in taken:
        match = next((other for other in axes if shapes.same_length(axis, other)), None)
        if match is None:
            return None
        axes.remove(match)
    return axes


def _cuts_features(shapes: Shapes, step: Value, after: Shape) -> bool:
    """Whether a projection's features become heads and a width that have tokens between them."""
    features = _projected_width(shapes, step.source)
    before = shapes.of(step.source)
    if features is None or len(after) not in (3, 4) or (before and len(before) != 3):
        return False
    if after[-2].is_one or counts_heads(shapes, after[-2]):
        return False
    width = features.over(shapes.extent(after[-1]))
    return any(shapes.extent(heads).equals(width) for heads in head_axes(shapes, after[:-1]))


def _projected_width(shapes: Shapes, value: Value | None) -> Size | None:
    """The last axis of a Linear's result, or of a chunk of it, whatever its rank."""
    while value and value.source and ops.keeps_shape(value):
        value = value.source
    if value is None:
        return None
    whole = value.source
    if whole and whole.op == "chunk" and integer(ops.axis_argument(whole, 2)) in (-1, 2):
        width, count = _projected_width(shapes, whole.source), whole.arguments.get(1, "chunks")
        return width.over(shapes.size(count)) if width and count else None
    features = ops.setting(value, "out_features")
    return shapes.size(features) if features else None


def _joins_tokens(shapes: Shapes, before: Shape, after: Shape) -> bool:
    """`(batch, heads, tokens, width)` to `(batch, -1, all features)`."""
    if len(before) != 4 or len(after) != 3 or any(axis.is_one for axis in (*before, *after)):
        return False
    batch, heads, tokens, width = before
    if counts_heads(shapes, tokens) or not counts_heads(shapes, heads):
        return False
    if not shapes.same_length(batch, after[0]):
        return False
    features = after[2].size
    is_setting = isinstance(features, Value) and features.from_constructor
    whole = shapes.extent(after[2]).equals(shapes.extent(heads).times(shapes.extent(width)))
    inferred = not isinstance(after[1].size, Value) and not after[1].parts
    return inferred and (whole or (is_setting and _is_projected(after[2], before[3], shapes)))


def _is_projected(features: Axis, width: Axis, shapes: Shapes) -> bool:
    size = features.size
    names = " ".join(size.names()) if isinstance(size, Value) else ""
    is_model_width = any(word in names for word in ("model", "embed", "hidden"))
    return is_model_width and "head" not in names and not shapes.same_length(features, width)


def _merges_wrong_axis(shapes: Shapes, step: Value) -> bool:
    """Whether `(h d)` is merged with `h` naming another axis, while the heads stay apart."""
    pattern, before = ops.einops_pattern(step), shapes.of(step.source)
    named = reshapes.einops_axes(shapes, step, before) if pattern and before else None
    if not pattern or not named or not pattern[1] or len(merged := pattern[1][-1]) != 2:
        return False
    if merged[0] not in ("h", "head", "heads") or any(len(group) > 1 for group in pattern[0]):
        return False
    heads = head_axes(shapes, before)
    return (
        len(heads) == 1
        and heads[0] in (before or ())
        and heads[0] not in named.get(merged[0], heads)
    )


def _heads_as_tokens(shapes: Shapes, scores: Product) -> Iterator[Scramble]:
    query, result = shapes.of(scores.left), shapes.of(scores.value)
    if not query or not result or len(query) != 4 or len(result) != 4:
        return
    if result[2] is not query[2] or query[1].is_one or query[2].is_one:
        return
    if counts_heads(shapes, query[1]) or not counts_heads(shapes, query[2]):
        return
    key = shapes.of(scores.right) if scores.value.op == "attention" else (*result[:2], result[3])
    if not key or len(key) < 3 or not counts_heads(shapes, key[2]):
        return
    for step in _reachable([scores.left], forwards=False):
        if step.op in ("view", "reshape", "unflatten", "rearrange") and shapes.of(step) == query:
            yield Scramble(step, "unmoved")
            return
