"""Telling the number of heads, and the width of one, from other sizes."""

import re

from attnlint.analysis.graph import Input, Value
from attnlint.analysis.shapes.axes import Axis, Shape, Size
from attnlint.analysis.shapes.table import Shapes

_HEAD_COUNT = re.compile(
    r"_?(?:\w*(?:num|n|nb|no|number_of)_?(?:\w+_)?heads?(?:_[qkv]+)?|(?:\w+_)?heads(?:_num)?"
    r"|head(?:_?(?:num|count|cnt|n))?|n_?h|h)",
    re.IGNORECASE,
)
_HEAD_WIDTH = re.compile(
    r"_?(?:\w*head_?(?:dim|size|width|channels)s?|(?:d|dim|size)_?(?:per_)?(?:head|k|key|qk)"
    r"|(?:k|key|qk)_?(?:dim|size|channels))",
    re.IGNORECASE,
)


def counts_heads(shapes: Shapes, size: Value | Axis) -> bool:
    if isinstance(size, Axis):
        root = size.root
        if isinstance(root.size, Value) and counts_heads(shapes, root.size):
            return True
        if isinstance(root.size, Size) and _is_quotient(shapes, root.size):
            return True
        return any(claim.role == "head" for claim in shapes.claims(root))
    names = [name for name in _names(size) if _HEAD_COUNT.fullmatch(name)]
    # Outside a constructor, a bare `h` is as often a height.
    return any(len(name) > 1 or size.from_constructor for name in names)


def _is_quotient(shapes: Shapes, size: Size) -> bool:
    """What the -1 in `view(batch, length, -1, head_dim)` comes to."""
    symbols = [(symbol, power) for symbol, power in size.powers if isinstance(symbol, Value)]
    if len(symbols) == len(size.powers) == 1 and symbols[0][1] == 1:
        return counts_heads(shapes, symbols[0][0])
    divided = any(power == -1 and is_named_head_width(symbol) for symbol, power in symbols)
    return divided and len(size.powers) == 2


def is_named_head_width(size: Value) -> bool:
    return any(map(_HEAD_WIDTH.fullmatch, _names(size)))


def _names(size: Value) -> list[str]:
    return [*size.names(), *([size.name] if isinstance(size, Input) else [])]


def head_axes(shapes: Shapes, shape: Shape | None) -> list[Axis]:
    """The axes that count heads, also where they are merged into the batch."""
    leaves = (leaf for axis in (shape or ())[:-1] for leaf in axis.leaves())
    return [leaf for leaf in leaves if not leaf.is_one and counts_heads(shapes, leaf)]
