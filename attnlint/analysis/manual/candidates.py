"""Which of a file's many softmaxes are worth a run, judged by the text around them."""

import re

from attnlint.analysis.vocabulary import SOFTMAX_NAME
from attnlint.project.outline import Definition, Outline

_PRODUCT_CALL = re.compile(r"m(?:atmul|m|(?<=einsum))\s*\(")
_AT_SIGN = re.compile(r"@(?<!^@)(?<!\n@)(?<!\s\s@)")  # not a decorator
_OTHER_FUNCTION = re.compile(
    r"(?:log|gumbel)_?softmax|(?<![.\w])softmax\([^(),]*, *\w*index",  # the last is a graph's
    re.IGNORECASE,
)
_OF_CLASSES = re.compile(
    r"logits|cls|class|pred|rout|gat(?:e|ing)|next_token|oftmax\s*\(\s*self\.\w+\s*[,)]"
    r"|self\.\w+\.softmax"
)
_QUERY = re.compile(r"[qQ]|quer(?:y|ies)\w*|q_\w+|\w+_q")
_ONE_SCORE = re.compile(r"Linear\s*\([^()]*?,\s*(?:out_features\s*=\s*)?1\s*[,)]|\w *, *1 *\)\s*\)")
_NAMED_FOR_ATTENTION = re.compile(r"att(?:n|en|\b|_)|pool|mhs?a", re.IGNORECASE)
_KEPT_AS_WEIGHTS = re.compile(
    r"(?:att|weight|alpha|beta|score|\b[aw]\b)\w*\s*=[^=\n]*oftmax", re.IGNORECASE
)
_ROOT = re.compile(r"sqrt\s*\(|\*\*\s*\(?\s*-?\s*(?:0?\.5|1(?:\.0)?\s*/\s*2)")
_USUAL_ROOT = re.compile(
    r"(?:head\w*|attn_scalar|// *[\w.]*heads\))\s*\*\*\s*\(?\s*-\s*0?\.5"
    r"|=\s*1(?:\.0)?\s*/\s*math\.sqrt\(\s*[\w.]*head_\w*\s*\)"
)
_ROOT_OF_QUERY_WIDTH = re.compile(r"is None:\s*\w+ = query\.size\(-1\) \*\* -0\.5\n")
_OVER_LAST_AXIS = re.compile(r"oftmax\s*\(\s*\w+\s*,\s*dim\s*=\s*-\s*1\b")
# A pattern that starts with a literal is ten times faster than one with alternatives.
_HEAD_RESHAPES = {name: re.compile(rf"{name}\s*\([^()]*head") for name in ("view", "reshape")}
# Before blanking, a comment or a string may hold brackets.
_MAY_NAME_HEADS = re.compile(rb"""\s*\([^()]*(?:head|[#"'])""")
_ATTENTION_CALL = re.compile(r"\b(\w*att(?:n|en)\w*)\s*\((?=[^()]*,[^()]*,)", re.IGNORECASE)
_MOVES_AXES = re.compile(r"transpose|permute|rearrange|swap|movedim")
RESHAPE = re.compile(r"\.\s*(?:view|reshape)\s*\(")
_ROOM_FOR_FAULTS = ("masked_fill", "where", "sqrt", "**0", "** ", "view", "reshape", "ein", "e-")


def units_with_attention(outline: Outline) -> list[Definition]:
    if not outline.source.holds("oftmax"):
        return []
    return [unit for unit in outline.units_matching(SOFTMAX_NAME) if _may_attend(unit)]


def _may_attend(unit: Definition) -> bool:
    code, owner = unit.code, unit.parent
    if _weighs_other_things(unit):
        return False
    if "masked_fill" in code or _has_product(code[: code.rfind("oftmax")]):
        return True
    if _starts_with_product(code):
        return True
    if owner is None:
        is_script = unit.kind == "statement" and not code.startswith(("from ", "import "))
        return is_script and _has_product(unit.outline.code)
    named = _NAMED_FOR_ATTENTION.search(f"{owner.name} {unit.name}")
    if not (named or unit.name == "__init__" or _KEPT_AS_WEIGHTS.search(code)):
        return False
    return owner.scan(_has_product) or bool(owner.scan(_ONE_SCORE.search))


def _has_product(code: str) -> bool:
    return bool(_AT_SIGN.search(code) or _PRODUCT_CALL.search(code))


def _weighs_other_things(unit: Definition) -> bool:
    """Whether each softmax is over classes, experts, layers or sampled points, and not keys."""
    code = unit.code
    lines = [line for line in code.splitlines() if "oftmax" in line]
    lines = [line for line in lines if "oftmax" in _OTHER_FUNCTION.sub("", line)]
    if not lines or "sampling_offsets" in code:
        return True
    names = " ".join([unit.name or "", (unit.parent or unit).name or "", *lines])
    return (
        all(map(_OF_CLASSES.search, lines))
        and not _NAMED_FOR_ATTENTION.search(names)
        and not any(_QUERY.fullmatch(word) for word in unit.words if "q" in word.lower())
    )


def _starts_with_product(code: str) -> bool:
    """Whether a product is written inside the brackets of a softmax."""
    return any(_has_product(rest.partition("=")[0]) for rest in code.split("oftmax")[1:])


def is_textbook(unit: Definition) -> bool:
    """A plain kernel that its file hands to a dispatcher, with the usual scale.

    Libraries repeat such a function in each of hundreds of models, and it has no room for a fault.
    """
    code = _ROOT_OF_QUERY_WIDTH.sub("", unit.code, count=1)
    if unit.parent or unit.name is None or any(word in code for word in _ROOM_FOR_FAULTS):
        return False
    after = code.partition("oftmax")[2]
    if "oftmax" in after or "mask" in after or not _OVER_LAST_AXIS.search(code):
        return False
    users = neighbours_naming(unit)
    return bool(users) and not any(is_called_in(u, unit) or has_unusual_root(u) for u in users)


def is_called_in(caller: Definition, callee: Definition) -> bool:
    return any(rest.lstrip().startswith("(") for rest in caller.code.split(callee.name)[1:])


def neighbours_naming(top: Definition) -> list[Definition]:
    """The other definitions of a file that mention one of its classes or functions."""
    units = top.outline.units_mentioning(top.name) if top.name else ()
    return [unit for unit in units if (unit.parent or unit) is not top]


def has_unusual_root(unit: Definition) -> bool:
    """Whether a caller's text leaves room for a wrong scale."""
    top = unit.parent or unit
    return len(top.scan(_ROOT.findall)) > len(top.scan(_USUAL_ROOT.findall))


def splits_heads(code: str) -> bool:
    return any(pattern.search(code) for pattern in _HEAD_RESHAPES.values())


def units_around_imported_attention(outline: Outline) -> list[Definition]:
    """Those that split heads for attention written elsewhere, and lack a transpose on one side."""
    units = {
        unit
        for name, pattern in _HEAD_RESHAPES.items()
        if outline.source.holds(name, then=_MAY_NAME_HEADS)
        for unit in outline.units_matching(pattern)
    }
    return sorted(filter(_lacks_transpose, units), key=lambda unit: unit.start)


def _lacks_transpose(unit: Definition) -> bool:
    code = unit.code
    call = None if "oftmax" in code else _ATTENTION_CALL.search(code, code.find(":"))
    if call is None or re.search(rf"\n\s*{call[1]}\s*[:=]", code):
        return False
    sides = code[: call.start()], code[call.end() :]
    return any(RESHAPE.search(side) and not _MOVES_AXES.search(side) for side in sides)
