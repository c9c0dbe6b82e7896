"""A file cut into definitions, each of which is parsed only when its syntax tree is asked for."""

from __future__ import annotations

import re
import string
from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from attnlint.findings import FileError
from attnlint.project import scanner
from attnlint.project.bindings import bound_names
from attnlint.project.limits import check_limits
from attnlint.project.source import Source
from attnlint.project.syntax import Fragment
from attnlint.project.words import may_be_in_code

if TYPE_CHECKING:
    import libcst as cst

__all__ = ["Definition", "Outline", "check_limits"]

_MARKS_TO_SPACES = str.maketrans(dict.fromkeys(string.punctuation.replace("_", ""), " "))
_STAR = re.compile(rb"[\s\\]*\*")
_END = attrgetter("end")
_Found = TypeVar("_Found")


class Outline:
    """Raises FileError if the file is too long, or is not text at all."""

    def __init__(self, source: Source) -> None:
        check_limits(source)
        self.source = source
        self._binders: dict[str, Sequence[Definition]] = {}
        self._mentions: dict[str, Sequence[Definition]] = {}

    @cached_property
    def code(self) -> str:
        """The whole text, with comments and the contents of strings blanked."""
        return scanner.blank(self.source.text)

    @cached_property
    def definitions(self) -> Sequence[Definition]:
        """Every top-level statement, in order, with its decorators and clauses."""
        found = scanner.statements(self.code, 0, len(self.code))
        return [Definition(self, None, statement) for statement in found]

    def binders(self, name: str) -> Sequence[Definition]:
        """The top-level statements that may bind a name, in order. It errs towards more."""
        if name not in self._binders:
            is_scanned = "definitions" in vars(self)
            self._binders[name] = (
                self._find_binders(name) if is_scanned or self.source.holds(name) else ()
            )
        return self._binders[name]

    @cached_property
    def star_imports(self) -> Sequence[Definition]:
        return self.binders("*") if self.source.holds("import", then=_STAR) else ()

    def units_matching(self, pattern: re.Pattern[str]) -> Sequence[Definition]:
        """The innermost definitions in whose blanked code a match starts."""

        def find(start: int) -> int:
            match = pattern.search(self.code, start)
            return match.start() if match else -1

        return self._units(find)

    def units_mentioning(self, word: str) -> Sequence[Definition]:
        """The innermost definitions whose blanked code holds this whole identifier."""
        if word not in self._mentions:
            found = may_be_in_code(self.source.utf8, word.encode(errors="surrogatepass"))
            self._mentions[word] = (
                self._units(partial(_find_word, self.code, word)) if found else ()
            )
        return self._mentions[word]

    def unit_at(self, offset: int) -> Definition | None:
        """The innermost definition around an offset, or else the next one."""
        block = self.definitions
        while (index := bisect_right(block, offset, key=_END)) < len(block):
            unit = block[index]
            if offset < unit.header_end:
                return unit
            block = unit.members
        return None

    def release(self) -> None:
        """Free the syntax trees now. Left in a cycle, they would cost the collector a scan."""
        pending = list(vars(self).get("definitions", ()))
        for definition in pending:
            pending += vars(definition).get("members", ())
            vars(definition).clear()
        vars(self).clear()

    def _units(self, find: Callable[[int], int]) -> list[Definition]:
        units: list[Definition] = []
        position = 0
        while (offset := find(position)) >= 0 and (unit := self.unit_at(offset)):
            units.append(unit)
            position = unit.header_end
        return units

    def _find_binders(self, name: str) -> list[Definition]:
        found = [d for d, code in self._statements if name in code and name in d.scan(bound_names)]
        return sorted([*found, *self._named.get(name, ())], key=_END)

    @cached_property
    def _statements(self) -> list[tuple[Definition, str]]:
        return [(d, d.code) for d in self.definitions if d.name is None]

    @cached_property
    def _named(self) -> dict[str | None, list[Definition]]:
        named: dict[str | None, list[Definition]] = {}
        for definition in self.definitions:
            named.setdefault(definition.name, []).append(definition)
        return named


def _find_word(text: str, word: str, start: int) -> int:
    while (start := text.find(word, start)) >= 0:
        end = start + len(word)
        if not (_is_letter(text[start - 1 : start]) or _is_letter(text[end : end + 1])):
            break
        start = end
    return start


def _is_letter(character: str) -> bool:
    return character.isalnum() or character == "_"


class Definition:
    """One statement at the top of a file or of a class. `start` and `end` are text offsets."""

    def __init__(
        self, outline: Outline, parent: Definition | None, statement: scanner.Statement
    ) -> None:
        self.outline = outline
        self.parent = parent
        self.start, self.end, header = statement
        self.kind: Literal["class", "function", "statement"] = "statement"
        self.name: str | None = None
        self._found: dict[Callable[[str], Any], Any] = {}
        if header:
            self.kind = "class" if header[1] == "class" else "function"
            self.name = header[2]
            self._name_end = header.end()

    def __repr__(self) -> str:
        return f"<{self.kind} {self.name or ''} at {self.outline.source.path}@{self.start}>"

    @property
    def text(self) -> str:
        return self.outline.source.text[self.start : self.end]

    @property
    def code(self) -> str:
        """Its text, with comments and the contents of strings blanked."""
        return self.outline.code[self.start : self.end]

    def scan(self, look: Callable[[str], _Found]) -> _Found:
        """What `look` finds in `code`, worked out once."""
        if look not in self._found:
            self._found[look] = look(self.code)
        found: _Found = self._found[look]
        return found

    @cached_property
    def words(self) -> frozenset[str]:
        return frozenset(
            filter(str.isidentifier, set(self.code.translate(_MARKS_TO_SPACES).split()))
        )

    @property
    def header_end(self) -> int:
        """Where the part that `node` covers ends: for a class, just after its colon."""
        return self._block[0] if self.kind == "class" else self.end

    @cached_property
    def members(self) -> Sequence[Definition]:
        """The statements of a class's body."""
        if self.kind != "class":
            return ()
        found = scanner.statements(self.outline.code, self.header_end, self.end, self._indent)
        return [Definition(self.outline, self, statement) for statement in found]

    @property
    def node(self) -> cst.BaseStatement:
        """This statement, parsed alone. A class has a stand-in body. Raises FileError."""
        return self._fragment().node

    def span(self, node: cst.CSTNode, parentheses: bool = False) -> tuple[int, int]:
        """The text offsets of a node inside `self.node`.

        An expression's own parentheses are left out unless asked for, also a tuple's. So are
        an argument's comma and a function's decorators.
        """
        start, end = self._fragment().span(node, parentheses)
        return start, self.end if self.kind == "class" and node is self.node else end

    def _fragment(self) -> Fragment:
        if isinstance(self._parsed, FileError):
            raise self._parsed.with_traceback(None)
        return self._parsed

    @cached_property
    def _parsed(self) -> Fragment | FileError:
        code = self.outline.code[self.start : self.header_end]
        indent = self.parent._indent if self.parent else None
        try:
            return Fragment(self.outline.source, self.start, code, indent, self.kind == "class")
        except FileError as error:
            return error

    @cached_property
    def _block(self) -> tuple[int, str | None]:
        return scanner.block_after(self.outline.code, self._name_end, self.end)

    @property
    def _indent(self) -> str:
        """The indent of a class's members. Any will do for those on the header's own line."""
        return self._block[1] or " "
