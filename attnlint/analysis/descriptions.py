"""What docstrings, comments and annotations say about a value's axes and a mask's polarity."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple

import libcst as cst

from attnlint.analysis.evidence import Reason
from attnlint.analysis.graph import Binding, Comment, Run, Value
from attnlint.project.outline import Definition


class Description(NamedTuple):
    text: str
    reason: Reason


NamedAxes = dict[Value, list[tuple[tuple[str, ...], Reason]]]

_DOCSTRING_START = re.compile(r"""\s*[rRuU]?('''|\"\"\"|'|")""")
_LEADS_IN = r"""[`*'"]*\s*(?:[:(\[=]|-+\s|(?:has|is|of|with|should|must|shape|size)\b)"""
_SUBJECT = re.compile(rf"(?<![\w.])\w+\b(?={_LEADS_IN})")
_AFTER_AXIS = re.compile(r"(?<=\b[A-Z] )")
"""The `x` of `B x (T + 1)` is no variable."""
_INPUT_WORDS = ("input", "inputs", "Input", "Inputs")
_QUOTING_ANNOTATION = re.compile(r"""\b(\w+)\s*:\s*["']?(\w[\w.]*\[[^\]]*["'][^\]]*\])""")
_COMMENTED_PARAMETER = re.compile(r"^\s*(\w+)\b[^#\n]*#(.*)", re.MULTILINE)
_SECTION = re.compile(r"\n\s*\n|\n\W*(?:returns?|outputs?|out|rtype|raises|examples?)\b", re.I)
_NEXT_ENTRY = re.compile(
    r"(?:\n[\s*`-]*|;\s*|:param\s+)(?!shape|size|type)\w+[`*]*\s*(?:\([^()]*\)\s*)?:", re.I
)
_LAYOUT_CALL = re.compile(r"permute|transpose|rearrange|view|reshape|squeeze|flatten|swap|move")


class Descriptions:
    """A function's docstring is read when one of its parameters is first asked about."""

    def __init__(self, run: Run) -> None:
        self._run = run

    def of(self, value: Value) -> list[Description]:
        found: list[Description] = []
        for binding in value.bindings:
            if type(binding.node) is cst.Param and not binding.frame.constructing:
                found += _of_parameter(binding)
        return found + self._commented.get(value, [])

    def named_axes(self) -> NamedAxes:
        named: NamedAxes = {}
        for value in self._run.values:
            for text, reason in (
                self.of(value) if value.bindings or value in self._commented else ()
            ):
                if names := axis_names(text):
                    message = reason.message.replace("{described}", f"({', '.join(names)})")
                    named.setdefault(value, []).append((names, reason._replace(message=message)))
        return named

    @cached_property
    def _commented(self) -> dict[Value, list[Description]]:
        found: dict[Value, list[Description]] = {}
        for value, description in _in_comments(self._run):
            found.setdefault(value, []).append(description)
        return found


def _of_parameter(binding: Binding) -> Sequence[Description]:
    name, node, frame = binding.name, binding.node, binding.frame
    function = frame.function
    if function is None or function.syntax:
        return ()
    return [
        Description(text, Reason(frame, node, f"`{name}` is described as {{described}}"))
        for text in _texts_in(function.definition).get(name, ())
    ]


@lru_cache(maxsize=256)
def _texts_in(definition: Definition) -> dict[str, tuple[str, ...]]:
    node = definition.node
    assert isinstance(node, cst.FunctionDef)
    names = tuple(p.name.value for p in (*node.params.params, *node.params.kwonly_params))
    text, parent = definition.outline.source.text, definition.parent
    header_end = re.search(r"\)\s*(?:->[^:]*)?:", definition.code)
    split = definition.start + (header_end.end() if header_end else 0)
    body = text[split : definition.end]
    docs = [_docstring(re.sub(r"^\s*#.*", "", body, count=1))]
    if remark := re.match(r"[ \t]*#(.*)", body):
        is_bare = len(names) == 2 and re.fullmatch(r"\s*[(\[][\w\s,*]+[)\]]\s*", remark[1])
        docs.append(f"{names[1]}: {remark[1]}" if is_bare else remark[1])
    if parent and definition.name == "forward":
        docs.append(_docstring(text[parent.members[0].start : parent.members[0].end]))
    return _entries(names, text[definition.start : split], tuple(docs))


def _docstring(text: str) -> str:
    opening = _DOCSTRING_START.match(text)
    doc = text[opening.end() :].partition(opening[1])[0] if opening else ""
    return doc.replace("\r\n", "\n").partition(">>>")[0]


@lru_cache(maxsize=512)
def _entries(
    names: tuple[str, ...], header: str, docs: tuple[str, ...]
) -> dict[str, tuple[str, ...]]:
    names = tuple(name for name in names if name not in ("self", "cls"))
    beside = _QUOTING_ANNOTATION.findall(header) if "'" in header or '"' in header else []
    beside += _COMMENTED_PARAMETER.findall(header) if "#" in header else []
    entries = {}
    for name in names:
        own = [text for parameter, text in beside if parameter == name]
        for doc in docs:
            own = own or _said_of(name, names, doc)
        if not own and name == names[0] and sum("mask" not in n for n in names) == 1:
            own = [said for word in _INPUT_WORDS for said in _said_of(word, names, docs[0])]
        entries[name] = tuple(own)
    return entries


def _said_of(name: str, others: tuple[str, ...], doc: str) -> list[str]:
    """The passages that follow the name, each up to the next entry or section."""
    passages = []
    subjects = _subjects(doc) if name in doc else []
    for start in (subject.end() for subject in subjects if subject[0] == name):
        rivals = (s.start() for s in subjects if s[0] in others and s[0] != name)
        ends = [at for at in rivals if at >= start and not _AFTER_AXIS.match(doc, at)]
        stops = (stop.search(doc, start) for stop in (_SECTION, _NEXT_ENTRY))
        passages.append(
            doc[start : min([len(doc), *ends, *(stop.start() for stop in stops if stop)])]
        )
    return passages


@lru_cache(maxsize=8)
def _subjects(doc: str) -> list[re.Match[str]]:
    return list(_SUBJECT.finditer(doc))


def _in_comments(run: Run) -> Iterator[tuple[Value, Description]]:
    for comment in run.comments:
        text = comment.text.lstrip("# ")
        if _looks_like_code(text):
            continue
        names = tuple(comment.subjects)
        said = {
            name: _said_of(name, names, text) for name in names if len(name) > 1 or name.islower()
        }
        said = {name: passages for name, passages in said.items() if passages}
        statement = comment.statement
        node = statement.body[0] if isinstance(statement, cst.SimpleStatementLine) else statement
        for name, passages in said.items():
            if _describes_present_value(comment, name):
                reason = Reason(
                    comment.frame, node, f"a comment describes `{name}` as {{described}}"
                )
                yield comment.subjects[name], Description(passages[0], reason)
        if comment.result and not said:
            reason = Reason(comment.frame, node, "a comment describes this as {described}")
            yield comment.result, Description(re.split(r"-+>|=+>|→", text)[-1], reason)


def _looks_like_code(text: str) -> bool:
    return bool(re.search(r"\w\.\w+\(|^(?:type|noqa|pylint|fmt)\b", text))


def _describes_present_value(comment: Comment, name: str) -> bool:
    """Above `x = x.permute(...)`, a comment on `x` may be about either value."""
    if comment.position == "trailing" or not isinstance(comment.statement, cst.SimpleStatementLine):
        return True
    first = comment.statement.body[0]
    if not isinstance(first, cst.Assign):
        return True
    printed = cst.Module([]).code_for_node
    is_assigned = name in re.findall(r"\w+", printed(first.targets[0]).partition("=")[0])
    return not (is_assigned and _LAYOUT_CALL.search(printed(first)))


_AXIS = r"[\w#][\w .*\u00d7+/'\\-]*(?:\([\w *+]*\))?|\([\w *+]*\)"
_BRACKETED = re.compile(rf"[(\[<]\s*((?:{_AXIS})(?:\s*,\s*(?:{_AXIS}))+)\s*,?\s*[)\]>]")
_CROSSED = re.compile(r"\b[\w*]+(?:\s+[x\u00d7X]\s+[\w*]+)+|\b[A-Z](?:[x\u00d7][A-Z])+\b")
_QUOTED = re.compile(r"""^\w[\w.]*\[[\w.]*,?\s*["']([\w #*]+)["']\]$""")
_BARE = re.compile(r"^\s*(?:shape:?\s*)?(\w+(?:\s*,\s*[\w*]+){2,}|[A-Z]{3,4})\s*$")
_FLATTENED = re.compile(r"\(\w+ \* \.\.\. \* \w+\)")
_NOT_A_SHAPE = re.compile(r"optional|tensor|\b(?:int|float|bool|none|default|or)\b|\.\.\.", re.I)
_HEDGE = re.compile(r"batch[_ ]first|\bexpect|\bneeds?\b|\brequires?\b|\bnot\b|\bwants?\b", re.I)


@lru_cache(maxsize=4096)
def axis_names(text: str) -> tuple[str, ...] | None:
    """The axes in `(B, T, D)`, `T x B x C` and their like. None unless there is one reading."""
    if _HEDGE.search(text):
        return None
    text = _FLATTENED.sub("length", text)
    bracketed = (found for found in _BRACKETED.findall(text) if "optional" not in found.lower())
    readings = [re.split(r"\s*,\s*", found) for found in bracketed]
    if not readings:
        readings = [
            re.split(r"\s+[x\u00d7X]\s+|(?<=[A-Z])[x\u00d7]", f) for f in _CROSSED.findall(text)
        ]
    if quoted := _QUOTED.match(text):
        readings = [] if "*" in quoted[1] else [quoted[1].split()]
    elif not readings and (bare := _BARE.match(text)):
        readings = [re.split(r"\s*,\s*", bare[1]) if "," in bare[1] else list(bare[1])]
        if "," not in bare[1] and not set(bare[1]) <= set("BNLTSCDEHW"):
            return None
    shapes = {
        tuple(name.strip() for name in reading)
        for reading in readings
        if not any(_NOT_A_SHAPE.search(name) for name in reading)
    }
    return shapes.pop() if len(shapes) == 1 else None


_FLAG = re.compile(r"(?<![\w.,(\[-])(true|false|ones?|zeros?|[01](?:\.0)?)s?(?![\w)\]]|\.\d)", re.I)
_NUMBERED_THING = re.compile(r"\b(?:image|view|frame|dim|dimension|axis|index|layer|stage) [01]\b")
_CLAUSE_END = re.compile(r"[;\n]\s*[-*]|[,;(]|\.\s|\band\b|\bwhile\b|\belse\b|\botherwise\b|/")
_HIDDEN = re.compile(
    r"pad|masked|mask(?:ing)? out|to mask|ignor|block|hid(?:e|den)|invalid|exclud|missing|prevent"
    r"|forbid|disallow",
    re.I,
)
_KEPT = re.compile(
    r"\breal\b|\bvalid|keep|kept|attend|visible|\ballow|unmasked|actual|present|take part|observed"
    r"|\btokens?\b",
    re.I,
)
_NEGATION = re.compile(r"\b(?:not|non|no|never|cannot)\b|n't", re.I)


@lru_cache(maxsize=1024)
def polarity(text: str) -> Literal["keep", "hide"] | None:
    """What a description says that True or 1 means."""
    verdicts = set()
    text = _NUMBERED_THING.sub("", text)
    for clause in _CLAUSE_END.split(re.sub(r"[`*]|\([\w ]+(?:,[\w ]+)+\)", "", text)):
        flags = {flag.lower()[0] in "to1" for flag in _FLAG.findall(clause)}
        clause = re.sub(
            r"(?:key.)?padding.mask|unmasked", lambda m: "keep" * (m[0] == "unmasked"), clause
        )
        hides, keeps = _HIDDEN.search(clause), _KEPT.search(clause)
        if len(flags) == 1 and (hides or keeps) and "default" not in clause.lower():
            verdicts.add((bool(hides) != bool(_NEGATION.search(clause))) == flags.pop())
    return None if len(verdicts) != 1 else "hide" if verdicts.pop() else "keep"
