"""The shape of Python text, found without parsing it: strings, comments and statements.

Everything here is linear in the text and accepts broken code.
"""

import re
from collections.abc import Iterator

_PREFIXED = r"(?:(?<=\b[fFtT].)|(?<=\b[rR][fFtT].)|(?<=\b[fFtT][rR].))"
_AFTER_QUOTE = (
    rf"Q(?:{_PREFIXED}()"
    # A shortcut if no quote is escaped: `re` finds one character ten times faster than one of two.
    r"|QQ[^Q]*(?:Q(?<!\\Q)(?!QQ)[^Q]*)*Q(?<!\\Q)QQ"
    r"|QQ[^Q\\]*(?:(?:\\[\s\S]?|Q(?!QQ))[^Q\\]*)*(?:QQQ|\Z())"
    r"|[^Q\\\n]*(?:\\[\s\S]?[^Q\\\n]*)*Q?)"
)
_STRING_OR_COMMENT = re.compile(
    "|".join([_AFTER_QUOTE.replace("Q", '"'), _AFTER_QUOTE.replace("Q", "'"), r"#[^\n]*"])
)
_FORMATTED, _NEVER_CLOSED = (1, 3), (2, 4)  # the groups above, for each kind of quote
_IN_TEXT = re.compile(r"""\\N\{[\w -]*\}|\\[^{}]|\{\{|[{}"'\n]""")
_IN_RAW_TEXT = re.compile(r"""\\[^{}]|\{\{|[{}"'\n]""")
_IN_FIELD = re.compile(r"""[][(){}:"'#\n]|!(?!=)""")
_DEEPEST_FIELD = 50
_CONTINUATION = re.compile(r"\\\n")
_NEXT_DEFINITION = re.compile(r"\n(?:@\w|(?:async def|def|class) \w+ *[(:\[])|\Z")
_NEXT_DEFINITION_ANYWHERE = re.compile(r"[ \t]*(?:async def|def|class) \w")

_CLAUSE = r"(?:else|elif|except|finally)\b"
# No bracket can be open here in valid code, so one that is open hides nothing after it.
_SURE_START = (
    r"(?:@[\w.]+(?:\([^()]*\))?\s+){0,9}"
    r"(?:(?:async\s+)?def|class|import|from[ \t]+[\w.]+[ \t]+import)\b"
)
_DEFINITION_START = re.compile(r"(?:async[ \t]+)?(def|class)[ \t]+([^\s(:\[]+)")
_NON_SPACE = re.compile(r"\S")
_BRACKET = re.compile(r"[][(){}]")
_BRACKET_OR_COLON = re.compile(r"[][(){}:]")

Statement = tuple[int, int, re.Match[str] | None]
"""Its start, its end, and for a definition the match of its keyword and name."""


def with_plain_newlines(text: str) -> str:
    """The same text at the same offsets, with `\\n` as its only line end."""
    if "\r" not in text:
        return text
    return text.replace("\\\r\n", " \\\n").replace("\r\n", " \n").replace("\r", "\n")


def blank(text: str) -> str:
    """`text` with spaces for comments, the contents of strings, and line continuations.

    Offsets are kept, and so are the fields of f-strings, in their braces.
    """
    text = with_plain_newlines(text)
    blanker = _Blanker(text, recovering=False)
    if not blanker.run():
        # A lost triple quote swaps code and strings from there on, so limit the damage.
        blanker = _Blanker(text, recovering=True)
        blanker.run()
    code = "".join(blanker.pieces)
    return _CONTINUATION.sub(_joined, code) if "\\" in code else code


def _joined(continuation: re.Match[str]) -> str:
    code, start = continuation.string, continuation.start()
    line_start = code.rfind("\n", 0, start) + 1
    is_alone = not code[line_start:start].strip() and code[line_start - 2 : line_start] != "\\\n"
    return " \n" if is_alone else "  "


class _Blanker:
    """Builds the blanked text from left to right. `done` is how far it has come."""

    def __init__(self, text: str, recovering: bool) -> None:
        self.text = text
        self.recovering = recovering
        self.pieces: list[str] = []
        self.done = 0
        self.limit = len(text)
        self.all_closed = True

    def run(self) -> bool:
        """Blank the text, and say whether every triple-quoted string was closed."""
        text = self.text
        find_token = text.replace("'", '"').replace("#", '"').find
        while self.done < len(text):
            if self.recovering:
                boundary = _NEXT_DEFINITION.search(text, self.done + 1)
                self.limit = boundary.start() if boundary else len(text)
            while (start := find_token('"', self.done)) >= 0 and (
                token := _STRING_OR_COMMENT.match(text, start, self.limit)
            ):
                self._token(token, 0)
            self._keep(self.limit)
        return self.all_closed

    def _keep(self, end: int) -> None:
        self.pieces.append(self.text[self.done : end])
        self.done = end

    def _drop(self, end: int, last: str = "") -> None:
        self.pieces.append(last.rjust(end - self.done))
        self.done = end

    def _token(self, token: re.Match[str], depth: int) -> None:
        text, pieces = self.text, self.pieces
        start, end = token.span()
        first, group = text[start], token.lastindex
        if first == "#":
            pieces.append(text[self.done : start].ljust(end - self.done))
        elif group in _FORMATTED:
            quote = first * 3 if text.startswith(first * 3, start) else first
            self._keep(start + 1)
            self._drop(start + len(quote))
            is_raw = "r" in text[max(start - 2, 0) : start].lower()
            self._formatted(quote, _IN_RAW_TEXT if is_raw else _IN_TEXT, depth)
            return
        else:
            pieces.append(text[self.done : start + 1].ljust(end - 1 - self.done))
            if end - start > 1:  # not a lone quote at the end of a line
                pieces.append(first)
            if group in _NEVER_CLOSED:
                self.all_closed = False
        self.done = end

    def _formatted(self, quote: str, marks: re.Pattern[str], depth: int) -> None:
        """Blank the rest of an f-string. Each `!` or `:` in a field leads back to plain text."""
        position, open_fields = self.done, 0
        while mark := marks.search(self.text, position, self.limit):
            found, position = mark.group(), mark.end()
            if found == "{" or (found == "{{" and open_fields):
                if depth < _DEEPEST_FIELD:
                    self._drop(mark.start() + 1, "{")
                    self._field(depth + 1)
                    position, open_fields = self.done, open_fields + 1
            elif found == "}" and open_fields:
                self._drop(position, "}")
                open_fields -= 1
            elif found == "\n" and len(quote) == 1:
                return self._drop(mark.start())
            elif self.text.startswith(quote, mark.start()):
                return self._drop(mark.start() + len(quote), quote[0])
        self.all_closed &= len(quote) == 1
        return self._drop(self.limit)

    def _field(self, depth: int) -> None:
        """Keep one expression of an f-string, which may hold any string since Python 3.12."""
        position, brackets = self.done, 0
        while mark := _IN_FIELD.search(self.text, position, self.limit):
            found, position = mark.group(), mark.end()
            if found in "([{":
                brackets += 1
            elif found in ")]}" and brackets:
                brackets -= 1
            elif found == "\n":
                if _NEXT_DEFINITION_ANYWHERE.match(self.text, position):
                    return self._keep(mark.start())
            elif token := _STRING_OR_COMMENT.match(self.text, mark.start(), self.limit):
                self._token(token, depth)
                position = self.done
            elif not brackets:
                return self._keep(mark.start())
        return self._keep(self.limit)


def statements(code: str, start: int, end: int, indent: str = "") -> Iterator[Statement]:
    """The statements of a block of blanked code, each with its decorators and clauses."""
    first = _NON_SPACE.search(code, start, end)
    if first is None:
        return
    line_starts = re.compile(rf"\n\f*{indent}(?=[^\s)\]}}])(?!{_CLAUSE})((?={_SURE_START}))?")
    begin = counted = first.start()
    header = _DEFINITION_START.match(code, begin)
    depth = 0
    for line in line_starts.finditer(code, begin, end):
        position = line.end()
        if line.lastindex is None:
            depth += _net_brackets(code, counted, position)
            counted = position
            if depth > 0:
                continue
        if header or code[begin] != "@":
            yield begin, _trimmed(code, begin, line.start()), header
            begin = position
        header = _DEFINITION_START.match(code, position)
        counted, depth = position, 0
    yield begin, _trimmed(code, begin, end), header


def block_after(code: str, start: int, end: int) -> tuple[int, str | None]:
    """Where the block of the header at `start` begins, and its indent: None on the same line."""
    depth = 0
    for mark in _BRACKET_OR_COLON.finditer(code, start, end):
        if mark.group() != ":":
            depth += 1 if mark.group() in "([{" else -1
        elif depth == 0:
            first = _NON_SPACE.search(code, mark.end(), end)
            gap = code[mark.end() : first.start() if first else end]
            indent = gap.rpartition("\n")[2].rpartition("\f")[2]
            return mark.end(), indent if "\n" in gap else None
    return end, None


def closing_bracket(code: str, opening: int) -> int:
    """The offset of the bracket that closes the one at `opening`, or the end of the code."""
    depth = 0
    for bracket in _BRACKET.finditer(code, opening):
        depth += 1 if bracket.group() in "([{" else -1
        if depth == 0:
            return bracket.start()
    return len(code)


def _net_brackets(code: str, start: int, end: int) -> int:
    count = code[start:end].count
    return count("(") + count("[") + count("{") - count(")") - count("]") - count("}")


def _trimmed(code: str, start: int, end: int) -> int:
    return start + len(code[start:end].rstrip())
