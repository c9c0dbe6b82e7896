"""LibCST's parser, without the work that only a tree which is edited would need.

Making the nodes is nearly all of the time that it takes. Two thirds of them are white space or
punctuation; they are immutable and nothing asks where they stand, so equal ones are shared. And
most constructors check their node only for the mistakes of trees built by hand. Should a release of
LibCST build its nodes in another way, it still gives the same trees.
"""

from functools import lru_cache

import libcst as cst

_LAYOUT = (
    *(cst.SimpleWhitespace, cst.TrailingWhitespace, cst.Newline, cst.EmptyLine),
    *(cst.Dot, cst.Comma, cst.Colon, cst.AssignEqual),
    *(cst.LeftParen, cst.RightParen, cst.LeftSquareBracket, cst.RightSquareBracket),
)
_CLASSES = {kind.__name__: kind for kind in _LAYOUT}
_SHARING = {name: lru_cache(maxsize=256)(kind) for name, kind in _CLASSES.items()}

_FIND_SYNTAX_ERRORS = (cst.Try, cst.ConcatenatedString)  # a bare `except` first; `b"" ""`

# Once and for all, since changing a class makes Python forget how to run its users quickly.
for _kind in _FIND_SYNTAX_ERRORS:
    _kind.__post_init__ = cst.CSTNode.__post_init__  # type: ignore[method-assign]
cst.CSTNode.__post_init__ = lambda self: None  # type: ignore[method-assign]


def parse(text: str) -> cst.Module:
    vars(cst).update(_SHARING)  # the parser looks each class up in the package
    try:
        return cst.parse_module(text)
    finally:
        vars(cst).update(_CLASSES)


@lru_cache(maxsize=1024)
def parse_import(text: str) -> cst.Module:
    """Files repeat their imports. Other code needs nodes of its own, as they stand for places."""
    return parse(text)
