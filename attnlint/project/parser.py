"""LibCST's parser, without the work that only a tree which is edited would need.

Making the nodes is nearly all of the time that it takes. Two thirds of them are white space or
punctuation; they are immutable and nothing asks where they stand, so equal ones are shared. And
most constructors check their node only for the mistakes of trees built by hand. Should a release of
LibCST build its nodes in another way, it still gives the same trees.
"""

from dataclasses import fields
from functools import cache, lru_cache
from typing import TypeVar

import libcst as cst

_Node = TypeVar("_Node", bound=cst.CSTNode)
_LAYOUT = {
    *(cst.SimpleWhitespace, cst.TrailingWhitespace, cst.Newline, cst.EmptyLine),
    *(cst.Dot, cst.Comma, cst.Colon, cst.AssignEqual),
    *(cst.LeftParen, cst.RightParen, cst.LeftSquareBracket, cst.RightSquareBracket),
}
_CLASSES = {kind.__name__: kind for kind in _LAYOUT}
_SHARING = {name: lru_cache(maxsize=256)(kind) for name, kind in _CLASSES.items()}
_FIND_SYNTAX_ERRORS = (cst.Try, cst.ConcatenatedString)  # a bare `except` first; `b"" ""`

# Once and for all, since changing a class makes Python forget how to run its users quickly.
for _kind in _FIND_SYNTAX_ERRORS:
    _kind.__post_init__ = cst.CSTNode.__post_init__  # type: ignore[method-assign]
cst.CSTNode.__post_init__ = lambda self: None  # type: ignore[method-assign]


def parse(text: str) -> cst.Module:
    """A tree of its own, as nodes stand for places. Models share helpers, and a copy is quicker."""
    hits = parse_shared.cache_info().hits
    module = parse_shared(text)
    return _copy(module) if parse_shared.cache_info().hits > hits else module


@lru_cache(maxsize=2048)
def parse_shared(text: str) -> cst.Module:
    """The same tree for the same text, which will do where nothing asks for a node's place."""
    vars(cst).update(_SHARING)  # the parser looks each class up in the package
    try:
        return cst.parse_module(text)
    finally:
        vars(cst).update(_CLASSES)


def _copy(node: _Node) -> _Node:
    fresh = object.__new__(type(node))
    for name in _field_names(type(node)):
        part = getattr(node, name)
        if type(part) is tuple:
            part = tuple(map(_copy, part))
        elif type(part) not in _LAYOUT and hasattr(part, "__dataclass_fields__"):
            part = _copy(part)
        object.__setattr__(fresh, name, part)
    return fresh


@cache
def _field_names(kind: type) -> list[str]:
    return [field.name for field in fields(kind)]
