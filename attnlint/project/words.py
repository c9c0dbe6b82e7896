"""Finding words in a file's bytes, which is far quicker than decoding and blanking it."""

import keyword
import re
from collections.abc import Iterator

from stringzilla import find

_KEYWORD = "|".join([*keyword.kwlist, "case", "match", "print", "type"]).encode()
_BEFORE_PROSE = re.compile(rb"""(?:#[^"'{\r\n]*|["'`]|\b(?!(?:%s) )[A-Za-z]+ )\Z""" % _KEYWORD)
_LONGEST_LOOK_BACK = 120


def piece_starts(data: bytes, piece: bytes) -> Iterator[int]:
    start = find(data, piece)
    while start >= 0:
        yield start
        start = find(data, piece, start + len(piece))


def word_starts(data: bytes, word: bytes) -> Iterator[int]:
    """Where it stands as a whole identifier."""
    for start in piece_starts(data, word):
        end = start + len(word)
        before, after = data[start - 1 : start], data[end : end + 1]
        if not (before.isalnum() or after.isalnum() or b"_" in (before, after)):
            yield start


def may_be_in_code(data: bytes, word: bytes) -> bool:
    """False if it is plainly only in comments and strings.

    In code, no name follows a `#`, a quote or another name.
    """
    for start in word_starts(data, word):
        earliest = max(start - _LONGEST_LOOK_BACK, 0)
        line_start = max(data.rfind(b"\n", earliest, start), earliest)
        if not _BEFORE_PROSE.search(data, line_start, start):
            return True
    return False
