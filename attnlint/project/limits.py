"""The limits on size and nesting, and a stack that is deep enough for code within them.

LibCST's parser crashes the process on very deep code, so it only sees what passed these checks.
"""

import re
import string
import sys
import threading
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from attnlint.findings import FileError
from attnlint.project.source import Source

LONGEST_FILE = 4_000_000
"""Characters of code in a file. A notebook's outputs do not count."""
LARGEST_FILE_BYTES = 4 * LONGEST_FILE
"""No encoding takes more than four bytes for a character."""
LONGEST_DEFINITION = 250_000
"""Characters in one function or statement, less spaces, comments and the contents of strings."""
DEEPEST_BRACKETS = 200
DEEPEST_INDENT = 100
LONGEST_CHAIN = 2_500
"""Operators, calls or strings that make up one expression, and `elif`s in one definition."""

_STACK_BYTES = 256 * 2**20
_SPARE_FRAME_SLOTS = 2**16
_RECURSION_LIMIT = 100_000
_LINKING_WORDS = ("and", "or", "not", "if", "else", "for", "lambda", "await", "yield")
_LINK = re.compile(rf"""[][(){{}},;\n."']|[-+*/%@&|^~<>]+|\b(?:{"|".join(_LINKING_WORDS)})\b""")
_ONLY_LINKS = str.maketrans("", "", string.ascii_letters + string.digits + "_ \n,:=")
_ONLY_BRACKETS = dict.fromkeys(range(128)) | str.maketrans("([{)]}", "((()))")
_INDENT = re.compile(r":[ \t]*\n\s*?([ \t]*)\S")
_thread = threading.local()

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def check_limits(source: Source) -> None:
    """Raise FileError if the file is too long or no text. Depth is checked on parsing."""
    is_huge = not source.is_notebook and len(source.data) > LARGEST_FILE_BYTES
    if is_huge or (len(source.utf8) > LONGEST_FILE and len(source.text) > LONGEST_FILE):
        raise FileError(source.path, f"is longer than the limit of {LONGEST_FILE:,} characters")


def broken_limit(code: str) -> str | None:
    """The limit that one definition's blanked code is beyond, in words."""
    size = len(code) - code.count(" ")
    if size > LONGEST_DEFINITION:
        return f"a definition is longer than the limit of {LONGEST_DEFINITION:,} characters"
    if code.count("elif") > LONGEST_CHAIN:
        return f"a definition has more than the limit of {LONGEST_CHAIN:,} `elif` branches"
    if code.count(":") > DEEPEST_INDENT and _indent_depth(code) > DEEPEST_INDENT:
        return f"blocks are nested deeper than the limit of {DEEPEST_INDENT}"
    if size <= LONGEST_CHAIN and sum(map(code.count, "([{")) <= DEEPEST_BRACKETS:
        return None
    return None if _is_plainly_shallow(code) else _broken_expression_limit(code)


def _is_plainly_shallow(code: str) -> bool:
    """By counting: a chain has at most all links, and brackets that hold no others nest once."""
    links = len(code.translate(_ONLY_LINKS)) + sum(map(code.count, _LINKING_WORDS))
    depth = code.translate(_ONLY_BRACKETS).replace("()", "").count("(") + 1
    return links <= LONGEST_CHAIN and depth <= DEEPEST_BRACKETS


def _indent_depth(code: str) -> int:
    open_blocks: list[int] = []
    deepest = 0
    for width in map(len, _INDENT.findall(code)):
        while open_blocks and open_blocks[-1] >= width:
            open_blocks.pop()
        open_blocks.append(width)
        deepest = max(deepest, len(open_blocks))
    return deepest


def _broken_expression_limit(code: str) -> str | None:
    """Estimate the depth of the syntax tree, in which `a + b + c` and `a.b.c` both nest."""
    outer: list[tuple[float, int, float, float]] = []
    operators = 0.0  # in the current item between commas
    trailers = 0  # attributes, calls and subscripts on the current operand
    operand = 0.0  # the deepest operand of the current item
    deepest = 0.0  # the deepest finished item in the current brackets
    lambdas = 0  # a comma may belong to a lambda's parameters, and then it ends nothing
    for link in _LINK.findall(code + "\n"):
        if link in "([{":
            outer.append((operators, trailers + 1, operand, deepest))
            if len(outer) > DEEPEST_BRACKETS:
                return f"brackets are nested deeper than the limit of {DEEPEST_BRACKETS}"
            operators = operand = deepest = trailers = 0
        elif link in ")]}":
            if outer:
                inner = max(deepest, operators + operand + trailers)
                operators, trailers, operand, deepest = outer.pop()
                operand = max(operand, inner + 1)
        elif link == ".":
            trailers += 1
        elif link in ",;" or (link == "\n" and not outer):
            deepest = max(deepest, operators + operand + trailers)
            operators = operand = trailers = 0
        elif link != "\n":
            lambdas += link == "lambda"
            operators += 0.5 if link in "\"'" else 1 if link.isalpha() else len(link)
            operand, trailers = max(operand, trailers), 0
        if max(deepest, operators + operand + trailers, lambdas) > LONGEST_CHAIN:
            return f"an expression has more than the limit of {LONGEST_CHAIN:,} operations"
    return None


def with_deep_stack(
    function: Callable[_Arguments, _Result], *args: _Arguments.args, **kwargs: _Arguments.kwargs
) -> _Result:
    """Call `function` with room to recurse through any code within the limits.

    It runs in a thread, since only a new thread's stack can be sized. A nested call is free.
    """
    if getattr(_thread, "is_deep", False):
        return function(*args, **kwargs)
    results: list[_Result] = []
    errors: list[BaseException] = []

    def run() -> None:
        _thread.is_deep = True
        try:
            results.append(function(*args, **kwargs))
        except BaseException as error:
            errors.append(error)

    # CPython maps and unmaps a block of frames whenever a call crosses the end of one, which cost
    # a tenth of the analysis. A frame just over a power of two gets a block with as much to spare.
    run.__code__ = run.__code__.replace(co_stacksize=_SPARE_FRAME_SLOTS)
    thread = threading.Thread(target=run, daemon=True)
    recursion_limit, stack_bytes = sys.getrecursionlimit(), threading.stack_size(_STACK_BYTES)
    sys.setrecursionlimit(max(recursion_limit, _RECURSION_LIMIT))
    try:
        thread.start()
    finally:
        threading.stack_size(stack_bytes)
    thread.join()
    # Not after Ctrl-C: a lower limit would abort the thread, which is still running.
    sys.setrecursionlimit(recursion_limit)
    if errors:
        raise errors.pop()
    return results[0]
