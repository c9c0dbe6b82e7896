"""The LibCST side: parsing a piece of a file, and walking the result. LibCST is imported late."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from attnlint.findings import FileError
from attnlint.project import scanner
from attnlint.project.limits import broken_limit, check_limits, with_deep_stack
from attnlint.project.source import Source

if TYPE_CHECKING:
    import libcst as cst

    from attnlint.project.positions import Positions

_UNDECODED_BYTE = re.compile("[\ud800-\udfff]")
_LONE_CARRIAGE_RETURN = re.compile(r"\r(?!\n)")
_IMPORT = re.compile(r"(?:from|import)\s[^;]{1,1000}")
_CLASS_AROUND_MEMBER = "class _:\n"
_STAND_IN_BODY = " pass"

_LAYOUT_FIELDS = frozenset(
    {
        *("__slots__", "lpar", "rpar", "lbracket", "rbracket", "lbrace", "rbrace", "dot", "equal"),
        *("comma", "trailing_comma", "semicolon", "colon", "first_colon", "second_colon", "star"),
        *("separator", "leading_lines", "lines_after_decorators", "header", "footer", "indent"),
        *("asynchronous", "relative", "posonly_ind"),
    }
)
# A dataclass lists the fields with defaults last, wherever they stand in the code.
_FIELDS_IN_SOURCE_ORDER = {
    "Arg": ("keyword", "value"),
    "ClassDef": ("decorators", "name", "type_parameters", "bases", "keywords", "body"),
    "ExceptHandler": ("type", "name", "body"),
    "ExceptStarHandler": ("type", "name", "body"),
    "FunctionDef": ("decorators", "name", "type_parameters", "params", "returns", "body"),
    "IfExp": ("body", "test", "orelse"),
    "MatchCase": ("pattern", "guard", "body"),
    "Parameters": ("posonly_params", "params", "star_arg", "kwonly_params", "star_kwarg"),
    "TypeAlias": ("name", "type_parameters", "value"),
}
_child_fields: dict[type, tuple[str, ...]] = {}


def children(node: cst.CSTNode) -> Iterator[cst.CSTNode]:
    """The nodes directly inside `node`, in source order, without whitespace and punctuation."""
    return iter(_children(node))


def walk(node: cst.CSTNode) -> Iterator[cst.CSTNode]:
    """`node` and all that is inside it, in source order, without whitespace and punctuation."""
    pending = [node]
    while pending:
        node = pending.pop()
        yield node
        pending += _children(node)[::-1]


def _children(node: cst.CSTNode) -> list[cst.CSTNode]:
    kind = type(node)
    fields = _child_fields.get(kind)
    if fields is None:
        fields = _child_fields[kind] = _FIELDS_IN_SOURCE_ORDER.get(kind.__name__) or tuple(
            name
            for name in kind.__dataclass_fields__
            if name not in _LAYOUT_FIELDS and "whitespace" not in name
        )
    found: list[cst.CSTNode] = []
    for name in fields:
        value = getattr(node, name)
        if type(value) is tuple or type(value) is list:
            found += value
        elif hasattr(value, "__dataclass_fields__"):
            found.append(value)
    return found


class Fragment:
    """One statement of a file, parsed alone. Raises FileError if it cannot be."""

    def __init__(
        self,
        source: Source,
        start: int,
        code: str,
        indent: str | None = None,
        header_only: bool = False,
    ) -> None:
        """`code` is the blanked text at `start`. `indent` is given for a member of a class."""
        self._source, self._start, self._end = source, start, start + len(code)
        # The body of a plain `def` may be indented by any amount.
        is_wrapped = indent is not None and not code.startswith("def ")
        self._prefix = f"{_CLASS_AROUND_MEMBER}{indent}" if is_wrapped else ""
        self._suffix = _STAND_IN_BODY + "\n" if header_only else "\n"
        self._repairs: list[tuple[int, int, str]] = []
        if cause := broken_limit(code):
            raise self._error(cause, start)
        if byte := _UNDECODED_BYTE.search(source.text, start, self._end):
            raise self._error(f"has bytes that are not valid {source.encoding}", byte.start())
        self._module = with_deep_stack(self._parse, code)
        block: cst.Module | cst.BaseSuite = self._module
        if is_wrapped and len(block.body) == 1:
            block = self._module.body[0].body  # type: ignore[assignment]
        if len(block.body) != 1:
            raise self._error("syntax error: inconsistent indentation", start)
        self.node: cst.BaseStatement = block.body[0]  # type: ignore[assignment]

    def span(self, node: cst.CSTNode, parentheses: bool) -> tuple[int, int]:
        """The offsets in the source's text of a node inside this statement."""
        span = self._positions.span(node, parentheses)
        if span is None:
            raise self._error("internal error: cannot tell where an expression stands", self._start)
        return self._source_offset(span[0], False), self._source_offset(span[1], True)

    @cached_property
    def _positions(self) -> Positions:
        from attnlint.project.positions import Positions

        return with_deep_stack(Positions, self._module, self._text())

    def _text(self) -> str:
        """What LibCST is given."""
        text = self._source.text[self._start : self._end]
        if "\r" in text:
            text = _LONE_CARRIAGE_RETURN.sub("\n", text)
        pieces, position = [self._prefix], 0
        for start, end, replacement in self._repairs:
            pieces += [text[position:start], replacement]
            position = end
        return "".join([*pieces, text[position:], self._suffix])

    def _source_offset(self, offset: int, is_end: bool) -> int:
        offset -= len(self._prefix)
        for start, end, replacement in self._repairs:
            if offset < start or (is_end and offset == start):
                break
            offset = max(offset - len(replacement), start) + end - start
        return min(self._start + max(offset, 0), self._end)

    def _parse(self, code: str) -> cst.Module:
        from attnlint.project.parser import parse, parse_shared

        original = self._text()
        try:
            return parse_shared(original) if _IMPORT.fullmatch(code) else parse(original)
        except Exception as error:  # LibCST also fails with TypeError and its own logic errors
            failure = error
        from attnlint.project.parser_gaps import explain, repairs

        self._repairs = repairs(self._source.text[self._start : self._end], code)
        if self._repairs:
            try:
                return parse(self._text())
            except Exception:
                self._repairs = []
        cause, offset = explain(original, failure)
        raise self._error(cause, self._source_offset(offset, False))

    def _error(self, cause: str, offset: int) -> FileError:
        return FileError(self._source.path, cause, self._source.place(offset, offset))


def check_syntax(source: Source) -> None:
    """Raise FileError unless the whole file is valid Python, of this version or a newer one."""
    check_limits(source)
    with_deep_stack(_check_statements, source)


def _check_statements(source: Source) -> None:
    from attnlint.project.parser_gaps import compiles

    if compiles(source.text):
        return
    import libcst as cst

    code = scanner.blank(source.text)
    if byte := _UNDECODED_BYTE.search(source.text):
        place = source.place(*byte.span())
        raise FileError(source.path, f"has bytes that are not valid {source.encoding}", place)
    for start, end, _ in scanner.statements(code, 0, len(code)):
        if code[start - 1 : start] in (" ", "\t"):
            place = source.place(start, start)
            raise FileError(source.path, "syntax error: unexpected indent", place)
        if compiles(source.text[start:end]):
            continue
        fragment = Fragment(source, start, code[start:end])
        for call in walk(fragment.node):
            if isinstance(call, cst.Call):
                keywords = [argument.keyword.value for argument in call.args if argument.keyword]
                if len(set(keywords)) < len(keywords):
                    place = source.place(*fragment.span(call, False))
                    raise FileError(source.path, "syntax error: keyword argument repeated", place)
