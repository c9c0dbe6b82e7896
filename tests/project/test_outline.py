import ast
import re
import sysconfig
from pathlib import Path

import libcst as cst
import pytest

from attnlint.findings import FileError
from attnlint.project.limits import LONGEST_CHAIN, LONGEST_FILE, with_deep_stack
from attnlint.project.outline import Outline
from attnlint.project.source import Source
from attnlint.project.syntax import check_syntax, children, walk


def source_of(text):
    return Source(Path("m.py"), text if isinstance(text, bytes) else text.encode())


def outline_of(text):
    return Outline(source_of(text))


def texts(definitions):
    return [d.outline.source.text[d.start : d.end] for d in definitions]


def units(definitions):
    for definition in definitions:
        yield definition
        yield from units(definition.members)


def spelled(text, kind, parentheses=False):
    """The text of each node of one kind, found through its span."""
    outline = outline_of(text)
    return [
        outline.source.text[slice(*unit.span(node, parentheses))]
        for unit in units(outline.definitions)
        for node in walk(unit.node)
        if isinstance(node, kind)
    ]


STATEMENTS = [
    '"""Doc.\n\ndef not_code():\n"""',
    "x = [\n1,\nf(2),\n]",
    "x = (a\n@b)",
    "x = 1 + \\\n2",
    "x = 'a\\\ndef b'",
    'x = """a\\"""\ndef b\\\\"""',
    "x = '#'; y = '('",
    "x = r'\\'', r'\\\\'",
    "if a:\n    b\n# note\nelif c:\n    d\nelse:\n    e",
    "try:\n    a\nexcept* E :\n    b\nfinally:\n    c",
    "@one\n@two(\n1)\n\nasync def f(\na):\n\n# note\n    pass",
    "class A[T](B, key={1: 2}):\n    x = 1",
    "elsewhere = 1",
    "match a:\n    case 1:\n        pass",
    """x = f"{a["#("]!r:>{width}} {{( {f"{b}"}" """.strip(),
    'x = f"{\na # )"\n}"',
    "x = f'\\N{LEFT PARENTHESIS}', rf'\\N{a}', f'\\{a}', f'{a:#x}'",
    "x = f'''it's\n{a}\ndef b'''",
    "x = 1 if'{'else 2",
]


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("statement", STATEMENTS)
def test_a_statement_is_one_definition(statement, line_end):
    expected = ["a = 0", statement.replace("\n", line_end), "z = 0"]
    outline = outline_of(f"  # note{line_end}".join(expected))
    assert texts(outline.definitions) == expected
    assert all(isinstance(unit.node, cst.BaseStatement) for unit in units(outline.definitions))


@pytest.mark.parametrize("name", ["argparse", "dataclasses", "tokenize"])
def test_definitions_and_spans_agree_with_python(name):
    text = Path(sysconfig.get_path("stdlib"), f"{name}.py").read_text("ascii", "ignore")
    outline = outline_of(text)

    def rows(span):
        place = outline.source.place(*span)
        return place.row, place.column - 1, place.end_row, place.end_column - 1

    calls = {
        rows(unit.span(node))
        for unit in units(outline.definitions)
        for node in walk(unit.node)
        if isinstance(node, cst.Call)
    }
    tree = ast.parse(text)
    strings = [node for node in ast.walk(tree) if isinstance(node, ast.JoinedStr)]
    inexact = {inner for string in strings for inner in ast.walk(string)}
    assert calls >= {
        (node.lineno, node.col_offset, node.end_lineno, node.end_col_offset)
        for node in ast.walk(tree)
        if isinstance(node, ast.Call) and node not in inexact
    }
    ends = [rows((d.start, d.end))[2:] for d in outline.definitions]
    assert ends == [(node.end_lineno, node.end_col_offset) for node in tree.body]


MODEL = '''
from torch.nn import MultiheadAttention as Attention  # attn

@register(Attention)
class Model(Base):
    """attn"""
    kind: Attention
    def __init__(self):
        self.attn = self.attn_2 = Attention()
    class Inner: size = 1; attn = 2
    @property
    def label(self):
        return f"attn {self.depth}"
'''


def test_members_of_a_class():
    model = outline_of(MODEL).definitions[1]
    assert [(member.kind, member.name) for member in model.members] == [
        ("statement", None),
        ("statement", None),
        ("function", "__init__"),
        ("class", "Inner"),
        ("function", "label"),
    ]
    assert {member.parent for member in model.members} == {model}
    assert model.node.bases[0].value.value == "Base"
    assert len(model.members[3].members[0].node.body) == 2
    assert model.members[4].words == {"property", "def", "label", "self", "return", "f", "depth"}


@pytest.mark.parametrize(
    ("word", "starts"),
    [
        ("attn", ["def __in", "size = 1"]),
        ("Attention", ["from tor", "@registe", "kind: At", "def __in"]),
        ("depth", ["@propert"]),
        ("att", []),
    ],
)
def test_units_are_the_innermost_definitions_outside_strings(word, starts):
    outline = outline_of(MODEL)
    found = outline.units_mentioning(word)
    assert [text[:8] for text in texts(found)] == starts
    assert list(outline.units_matching(re.compile(rf"\b{word}\b"))) == list(found)


@pytest.mark.parametrize(
    "text",
    [
        "x = a if attn else b",
        "match attn:\n    case 1: pass",
        "x = '#', attn",
        "x = f'# {attn}'",
        "x = '''\n# ''' + attn",
        "# note\rattn",
        "# the attn\nattn",
    ],
)
def test_code_that_looks_like_prose_is_still_searched(text):
    assert outline_of(text).units_mentioning("attn")


@pytest.mark.parametrize(
    ("statement", "bound"),
    [
        ("import a.b, c.d as e", "a e"),
        ("from a import (b,  # c\n d as e,\n)", "b e"),
        ("from . import a; b = c", "a b"),
        ("a = b = c(d=e)", "a b"),
        ("a: b = c", "a"),
        ("a += b", "a"),
        ("(a, [b, *c]) = d", "a b c"),
        ("a.b = c[d] = e", ""),
        ("a(b=c, d=e(f=g)) == h", ""),
        ("a(b := c)", "b"),
        ("for a, b in c:\n    d(e)", "a b"),
        ("with a as b, c as (d, e):\n    f", "b d e"),
        ("try:\n    import a\nexcept b:\n    c = d", "a c"),
        ("if a:\n    def b(c=d): e\nelse:\n    class f(g): h", "b f"),
        ("del a", "a"),
        ("type a[b] = c", "a"),
        ("def a(b):\n    c = d", "a"),
    ],
)
def test_binders(statement, bound):
    outline = outline_of(statement)
    assert [name for name in "abcdefgh" if outline.binders(name)] == bound.split()


def test_star_imports():
    outline = outline_of("from a import *\nb = c * d\nif e:\n    from f import*\n")
    assert texts(outline.star_imports) == ["from a import *", "if e:\n    from f import*"]


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "before",
    [
        "try:\n\t\t\tpass\n\t\texcept E :\n\t\t\tpass",
        "x = f'{a!r }'",
        "x = '漢字😀'",
        "\f\n\t\tpass",
        "(x): int = 1",
        "x = f'{a for a in b}'",
        "x = a if b else(lambda: c)",
        "x = t'a' t'b'",
        "pass\n\\\n\t\tpass",
    ],
)
def test_spans_survive_what_libcst_loses_or_rejects(before, line_end):
    text = f"\fclass A:\n\tdef f(self, y : int = 2 , *z):\n\t\t{before}\n\t\tg( (h( 1 )) , k = 2 )"
    text = text.replace("\n", line_end)
    assert spelled(text, cst.Call) == ["g( (h( 1 )) , k = 2 )", "h( 1 )"]
    assert spelled(text, cst.Call, parentheses=True)[1] == "(h( 1 ))"
    assert spelled(text, cst.Arg) == ["(h( 1 ))", "1", "k = 2"]
    assert spelled(text, cst.Param) == ["self", "y : int = 2", "*z"]
    assert spelled(text, cst.SimpleStatementLine)[-1] == "g( (h( 1 )) , k = 2 )"


def test_children_are_in_source_order_and_complete():
    text = "@a\ndef b(c, /, d: e = f, *g, h, **i) -> j:\n    return k(l=m) if n else [o for p in q]"
    assert "".join(spelled(text, cst.Name)) == "abcdefghijklmnopq"
    call = cst.parse_expression("f( a , b )")
    assert list(children(call)) == [call.func, *call.args]


@pytest.mark.parametrize(
    "broken",
    [
        b"x = (1,",
        b"x = 1)",
        b"x = 'a",
        b"x = '",
        b'x = """a',
        b"x = f'{a",
        b"x = = 1",
        b"x = '\xff'",
    ],
)
def test_a_broken_definition_hides_no_other(broken):
    outline = outline_of(
        b"def a():\n    pass\ndef b():\n    %s\n@deco\nclass C:\n    def d(self):\n"
        b'        """Doc."""\n' % broken
    )
    a, b, c, d = units(outline.definitions)
    assert [unit.node.name.value for unit in (a, c, d)] == ["a", "C", "d"]
    assert len(c.node.decorators) == 1
    with pytest.raises(FileError) as caught:
        _ = b.node
    assert caught.value.place.row == 4


def test_a_broken_method_hides_no_other():
    outline = outline_of("class A:\n  def a(self):\n    f(\n  def b(self):\n    pass\n")
    a, b = outline.definitions[0].members
    assert b.node.name.value == "b"
    with pytest.raises(FileError, match="syntax error"):
        _ = a.node


@pytest.mark.parametrize(
    "text",
    [
        pytest.param("x = " + "[" * 5000 + "]" * 5000, id="brackets"),
        pytest.param("if a: pass\n" + "elif a: pass\n" * 10_000, id="elifs"),
        pytest.param("x = " + "-" * 50_000 + "1", id="signs"),
        pytest.param("x = a" + ".b()" * 10_000, id="calls"),
        pytest.param("x = (" + "'a'\n" * 10_000 + ")", id="strings"),
        pytest.param("x = " + "lambda a, b: " * 5000 + "1", id="lambdas"),
        pytest.param("x = " + "(" * 50 + "1" + ("+1" * 1000 + ")") * 50, id="nested sums"),
        pytest.param("".join(" " * n + "if a:\n" for n in range(500)) + " " * 500 + "b", id="ifs"),
        pytest.param("x = [" + "1," * 200_000 + "]", id="long definition"),
        pytest.param("#" * LONGEST_FILE + "\nx", id="long file"),
    ],
)
def test_code_beyond_a_limit_is_refused(text):
    with pytest.raises(FileError, match="limit"):
        _ = outline_of(text).definitions[0].node


@pytest.mark.parametrize(
    "text",
    [
        pytest.param("x = " + "self.a[0].b(c) * 2 + " * 500 + "1", id="sum"),
        pytest.param("x = " + "1 + " * LONGEST_CHAIN + "1", id="longest sum"),
        pytest.param("if a: pass\n" + "elif a: pass\n" * LONGEST_CHAIN, id="elifs"),
        pytest.param("x = " + "[" * 200 + "]" * 200, id="brackets"),
        pytest.param("x = [" + "-1.5, " * 5000 + "]", id="table"),
    ],
)
def test_code_within_the_limits_is_parsed_and_can_be_recursed_through(text):
    def size(node):
        return 1 + sum(map(size, children(node)))

    (definition,) = outline_of(text).definitions
    assert with_deep_stack(size, definition.node) == len(list(walk(definition.node)))
    assert definition.span(definition.node) == (0, len(text.rstrip()))


@pytest.mark.parametrize("text", ["", "await a\n", "type A[T] = B\nx = t'{a}'\n", "a\r\nb\r"])
def test_check_syntax_accepts_newer_python(text):
    assert check_syntax(source_of(text)) is None


@pytest.mark.parametrize(
    ("text", "row"),
    [("a\nf(b=1, b=2)\n", 2), ("type A = B\n\nf(b=1, 2)\n", 3), ("  a\n", 1), (b"a\n#\xff\n", 2)],
)
def test_check_syntax_names_the_row(text, row):
    with pytest.raises(FileError) as caught:
        check_syntax(source_of(text))
    assert caught.value.place.row == row
