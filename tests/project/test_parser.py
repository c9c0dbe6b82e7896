from pathlib import Path

import libcst as cst
import pytest

from attnlint.project.parser import parse
from attnlint.project.syntax import walk

EXAMPLES = sorted(Path(__file__).parents[2].glob("examples/**/*.py"))


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_the_tree_is_that_of_libcst(path):
    text = path.read_text(encoding="utf-8")
    assert parse(text).deep_equals(cst.parse_module(text))


def test_equal_punctuation_is_one_node_but_equal_names_are_two():
    first, second, _ = parse("f(a, a, b)\n").body[0].body[0].value.args
    assert first.comma is second.comma
    assert first.value is not second.value


def test_libcst_has_its_classes_back_after_an_error():
    with pytest.raises(cst.ParserSyntaxError):
        parse("f(a,, b)\n")
    assert isinstance(cst.Comma, type)


@pytest.mark.parametrize("text", ["try: a\nexcept: b\nexcept E: c\n", "b'a' 'b'\n", "f(a=1, b)\n"])
def test_invalid_code_is_still_refused(text):
    with pytest.raises((cst.ParserSyntaxError, cst.CSTValidationError)):
        parse(text)


def test_the_same_text_gives_an_equal_tree_of_other_nodes():
    text = EXAMPLES[0].read_text(encoding="utf-8")
    first, second = parse(text), parse(text)
    assert first.deep_equals(second)
    assert set(walk(first)).isdisjoint(walk(second))
