"""A file's bytes, the Python code in them, and the way back from code to bytes."""

import codecs
import re
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING

from stringzilla import contains

from attnlint.findings import Edit, FileError, Place
from attnlint.project.words import piece_starts

if TYPE_CHECKING:
    from attnlint.project.notebook import Notebook

# Python ends a line at these only; `str.splitlines` also splits at form feeds.
_LINE_END = re.compile(r"\r\n|\r|\n")
_BARE_NEWLINE = re.compile(r"(?<!\r)\n")
_CODING_LINES_SIZE = 4096


class Source:
    """One Python file or notebook. Offsets count characters of `text`."""

    def __init__(self, path: Path, data: bytes) -> None:
        self.path = path
        self.data = data
        self.is_notebook = path.suffix.lower() == ".ipynb"

    @cached_property
    def text(self) -> str:
        """The code, with its own line ends. Bytes that don't decode become lone surrogates."""
        if self.is_notebook:
            return self._notebook.code
        try:
            return self._body.decode(self.encoding, "surrogateescape")
        except (UnicodeError, LookupError) as error:
            raise FileError(self.path, f"cannot be decoded as {self.encoding}: {error}") from None

    @cached_property
    def encoding(self) -> str:
        if self.data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise FileError(self.path, "is saved as UTF-16, which Python rejects; save it as UTF-8")
        head = self.data[:_CODING_LINES_SIZE]
        if self.is_notebook or b"coding" not in b"".join(head.split(b"\n", 2)[:2]):
            return "utf-8"
        import tokenize

        # A stray byte in a comment is no reason to refuse the file.
        lines = (line.decode(errors="replace").encode() for line in head.splitlines(True))
        try:
            return tokenize.detect_encoding(lines.__next__)[0].removesuffix("-sig")
        except SyntaxError as error:
            raise FileError(self.path, f"has a bad coding line: {error.msg}") from None

    @cached_property
    def utf8(self) -> bytes:
        """`text` as bytes, which are quicker to search and usually need no decoding."""
        is_plain = self.encoding == "utf-8" and not self.is_notebook
        return self.data if is_plain else self.text.encode(errors="surrogatepass")

    def holds(self, piece: str, then: re.Pattern[bytes] | None = None) -> bool:
        """Whether `text` has this piece, with a match of `then` right after it."""
        data, spelling = self.utf8, piece.encode(errors="surrogatepass")
        if then is None:
            return bool(contains(data, spelling))
        return any(then.match(data, at + len(spelling)) for at in piece_starts(data, spelling))

    @property
    def written_text(self) -> str:
        """`text` as its author sees it: the same length, with a notebook's magics in place."""
        return self._notebook.written if self.is_notebook else self.text

    def place(self, start: int, end: int) -> Place:
        cell, first_line = self._cell_at(start)
        line, end_line = (bisect_right(self._line_starts, offset) - 1 for offset in (start, end))
        return Place(
            self.path,
            cell,
            line - first_line + 1,
            start - self._line_starts[line] + 1,
            end_line - first_line + 1,
            end - self._line_starts[end_line] + 1,
        )

    def span(self, place: Place) -> tuple[int, int]:
        """The offsets of a place: the inverse of `place`."""
        return (
            self._line_start(place.cell, place.row) + place.column - 1,
            self._line_start(place.cell, place.end_row) + place.end_column - 1,
        )

    def line(self, row: int, cell: int | None = None) -> str:
        """One line as written, without its line end. Empty past the end of the file."""
        start = self._line_start(cell, row)
        end = _LINE_END.search(self.text, start)
        return self.written_text[start : end.start() if end else None]

    def edited(self, edits: Iterable[Edit]) -> bytes:
        """The file's bytes with edits spliced in. Insertions at one offset keep their order."""
        ordered = [
            edit._replace(text=_BARE_NEWLINE.sub(self._line_end_at(edit.start), edit.text))
            for edit in sorted(edits, key=lambda edit: (edit.start, edit.end))
        ]
        position = 0
        for edit in ordered:
            if not position <= edit.start <= edit.end <= len(self.text):
                raise FileError(self.path, "internal error: edits overlap or leave the file")
            position = edit.end
        bom = self.data[: len(self.data) - len(self._body)]
        try:
            if self.is_notebook:
                return bom + self._notebook.edited(ordered)
            return bom + self._spliced(ordered)
        except UnicodeError:
            raise FileError(self.path, f"the edit cannot be written in {self.encoding}") from None

    def _spliced(self, edits: Sequence[Edit]) -> bytes:
        """Copy the untouched bytes, since some encodings spell a character in two ways."""

        def encoded(text: str) -> bytes:
            return text.encode(self.encoding, "surrogateescape")

        pieces, expected = [], []
        position = byte = 0
        for edit in edits:
            kept = self.text[position : edit.start]
            kept_end = byte + len(encoded(kept))
            pieces += [self._body[byte:kept_end], encoded(edit.text)]
            expected += [kept, edit.text]
            position, byte = edit.end, kept_end + len(encoded(self.text[edit.start : edit.end]))
        result = b"".join([*pieces, self._body[byte:]])
        expected.append(self.text[position:])
        if result.decode(self.encoding, "surrogateescape") != "".join(expected):
            raise UnicodeError  # an encoding with shift states, in which lengths don't add up
        return result

    @cached_property
    def _body(self) -> bytes:
        return self.data.removeprefix(codecs.BOM_UTF8)

    @cached_property
    def _notebook(self) -> "Notebook":
        from attnlint.project.notebook import Notebook

        try:
            return Notebook(self._body.decode(self.encoding, "surrogateescape"))
        except (ValueError, RecursionError) as error:
            raise FileError(self.path, f"is not a valid notebook: {error}") from None

    @cached_property
    def _line_starts(self) -> list[int]:
        lines = self.text.replace("\r\n", " \n").replace("\r", "\n").split("\n")
        return [0, *accumulate(len(line) + 1 for line in lines[:-1])]

    def _cell_at(self, offset: int) -> tuple[int | None, int]:
        """The number of the cell around an offset, and the index of its first line."""
        if not self.is_notebook or not self._notebook.cells:
            return None, 0
        cell = self._notebook.cell_at(offset)
        return cell.number, bisect_right(self._line_starts, cell.start) - 1

    def _line_start(self, cell: int | None, row: int) -> int:
        index = row - 1
        if cell is not None:
            start = next((c.start for c in self._notebook.cells if c.number == cell), 0)
            index += self._cell_at(start)[1]
        return self._line_starts[index] if index < len(self._line_starts) else len(self.text)

    def _line_end_at(self, offset: int) -> str:
        match = _LINE_END.search(self.text, offset) or _LINE_END.search(self.text)
        return match.group() if match else "\n"
