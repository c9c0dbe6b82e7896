"""Where LibCST's parser and Python's disagree: valid code that it rejects, and error reports."""

import ast
import re
import warnings

from attnlint.project.scanner import closing_bracket

_PARENTHESIZED_TARGET = re.compile(r"(?:^|[\n;:])[ \t]*(\([ \t]*)[\w.]+([ \t]*\))(?=[ \t]*:)")
_BACKSLASH_LINE = re.compile(r"(?<=[\r\n])[ \t]*\\(?:\r\n|\r|\n)")
_TEMPLATE_PREFIX = re.compile(r"""\b[rR]?([tT])[rR]?["']""")
# In blanked code, only a field of an f-string can follow a quote or a brace.
_FIELD = re.compile(r"""["'}] *\{""")
_FOR = re.compile(r"\bfor\b")


def repairs(text: str, code: str) -> list[tuple[int, int, str]]:
    """Sorted replacements that keep the meaning and avoid the forms which LibCST rejects."""
    found: list[tuple[int, int, str]] = []
    for target in _PARENTHESIZED_TARGET.finditer(code):
        found += [(*target.span(1), ""), (*target.span(2), "")]
    # Such a line inside a string is left alone: blanked code has no line ends there.
    found += [(*m.span(), "") for m in _BACKSLASH_LINE.finditer(text) if _starts_line(code, m)]
    found += [(*m.span(1), "f") for m in _TEMPLATE_PREFIX.finditer(code)]
    for field in _FIELD.finditer(code):
        expression = code[field.end() : closing_bracket(code, field.end() - 1)].rstrip()
        if _FOR.search(expression):
            end = field.end() + len(expression.removesuffix("="))
            found += [(field.end(), field.end(), "("), (end, end, ")")]
    return sorted(found)


def _starts_line(code: str, match: re.Match[str]) -> bool:
    return code[match.start() - 1] == "\n"


def compiles(text: str) -> bool:
    """Whether the running Python accepts this code, which is far quicker to ask than LibCST."""
    return _python_error(text, ast.PyCF_ALLOW_TOP_LEVEL_AWAIT) is None


def explain(text: str, failure: Exception) -> tuple[str, int]:
    """The cause and the offset of LibCST's failure. Python's own report is the more exact."""
    error = _python_error(text, ast.PyCF_ONLY_AST)
    if not isinstance(error, SyntaxError):
        reason = str(getattr(failure, "message", None) or failure).strip().partition("\n")[0]
        return f"cannot be parsed: {reason[:200]}", 0
    lines_before = text.split("\n")[: (error.lineno or 1) - 1]
    offset = sum(map(len, lines_before)) + len(lines_before) + max((error.offset or 1) - 1, 0)
    # Line numbers in the message would count from the start of the definition.
    message = re.sub(r" \(detected at line \d+\)| on line \d+", "", error.msg)
    return f"syntax error: {message}", offset


def _python_error(text: str, flags: int) -> Exception | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            compile(text, "<attnlint>", "exec", flags, dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        return error
    return None
