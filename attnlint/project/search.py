"""Searching many files' bytes. Words in comments and strings count too."""

import codecs
import contextlib
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

from stringzilla import contains

from attnlint.findings import FileError
from attnlint.project.limits import LARGEST_FILE_BYTES
from attnlint.project.source import Source
from attnlint.project.words import piece_starts, word_starts
from attnlint.project.workspace import Workspace

_MOST_BYTES_KEPT = 96 * 2**20
# An index of all words costs as much as some 250 scans for one, and most runs need fewer.
_SCANS_BEFORE_INDEX = 256
_STEM_SIZE = 4
RENAMED = re.compile(rb"\s+as\s")
_WORDS_APART = bytes(byte if bytes([byte]).isalnum() or byte == 95 else 32 for byte in range(256))


def code_bytes(workspace: Workspace, path: Path) -> bytes:
    """What to search: a file's bytes, or a notebook's code. Raises FileError."""
    return _code_in(path, workspace.read(path))


def _code_in(path: Path, data: bytes) -> bytes:
    if str(path).endswith(".ipynb"):
        # A damaged notebook is refused only if its raw bytes show that it is needed.
        with contextlib.suppress(FileError):
            return Source(path, data).text.encode(errors="replace")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "replace").encode()  # so that it is refused, not overlooked
    return data


class Search:
    def __init__(self, workspace: Workspace, files: Sequence[Path]) -> None:
        self._workspace = workspace
        self._files = files
        self._kept: dict[Path, bytes] = {}
        self._converted: set[Path] = set()
        self._all: list[tuple[Path, bytes]] | None = None
        self._room = _MOST_BYTES_KEPT
        self._mentions: dict[str, Sequence[Path]] = {}
        self._stems: dict[bytes, list[tuple[Path, bytes]]] = {}

    def code(self, path: Path) -> bytes:
        """Raises FileError."""
        code = self._kept.get(path)
        if code is None:
            data = self._workspace.read(path)
            code = _code_in(path, data)
            if code is not data:
                self._converted.add(path)
            if len(code) <= min(self._room, LARGEST_FILE_BYTES):
                self._room -= len(code)
                self._kept[path] = code
        return code

    def data(self, path: Path) -> bytes:
        """A file's own bytes, which are usually its `code`. Raises FileError."""
        code = self.code(path)
        return self._workspace.read(path) if path in self._converted else code

    def files_mentioning(self, word: str) -> Sequence[Path]:
        spelling = word.encode(errors="replace")
        if word not in self._mentions:
            is_plain = word.isascii() and word.isidentifier()
            if is_plain and len(self._mentions) >= _SCANS_BEFORE_INDEX:
                return self._index.get(spelling, ())
            self._mentions[word] = [
                path
                for path, data in self._holding(spelling[:_STEM_SIZE])
                if contains(data, spelling) and next(word_starts(data, spelling), None) is not None
            ]
        return self._mentions[word]

    def files_borrowing(self, name: str) -> Sequence[Path]:
        paths, spelling = self.files_mentioning(name), name.encode(errors="replace")
        return [path for path in paths if not _means_its_own(self._searched_code(path), spelling)]

    def files_matching(self, pattern: re.Pattern[bytes], word: str) -> Sequence[Path]:
        paths = self.files_mentioning(word) if word else self._files
        return [path for path in paths if pattern.search(self._searched_code(path))]

    @cached_property
    def _index(self) -> dict[bytes, list[Path]]:
        index = defaultdict(list)
        for path, data in self._contents():
            for word in set(data.translate(_WORDS_APART).split()):
                index[word].append(path)
        return index

    def _holding(self, stem: bytes) -> Iterable[tuple[Path, bytes]]:
        """A project's names come in families, such as `Bert...`, that share a few files."""
        if stem not in self._stems:
            found = (file for file in self._contents() if contains(file[1], stem))
            if self._all is None:
                return found  # keeping them would keep their bytes
            self._stems[stem] = list(found)
        return self._stems[stem]

    def _contents(self) -> Iterable[tuple[Path, bytes]]:
        if self._all is None and self._kept.keys() >= set(self._files):
            self._all = [(path, self._kept[path]) for path in self._files]
        return self._all or zip(self._files, map(self._searched_code, self._files), strict=True)

    def _searched_code(self, path: Path) -> bytes:
        try:
            data = self.code(path)
        except FileError:
            return b""  # reported if the file itself is linted
        return data if len(data) <= LARGEST_FILE_BYTES else b""  # a larger one has no outline


def _means_its_own(data: bytes, name: bytes) -> bool:
    """Whether the code defines the name at its top level, and cannot mean another file's too."""
    forms = (b"\ndef %s(", b"\nclass %s(", b"\nclass %s:")
    if not any(contains(data, form % name) for form in forms):
        return False
    for start in piece_starts(data, name):
        before = data[max(start - 80, 0) : start].rstrip()
        is_comment = data[data.rfind(b"\n", 0, start) + 1 : start].lstrip().startswith(b"#")
        is_borrowed = before.endswith((b"import", b".")) or RENAMED.match(data, start + len(name))
        if is_borrowed and not is_comment:
            return False
    return True
