"""ATN301: a mask that marks the real tokens, where torch wants the padding marked."""

from collections.abc import Iterator

import libcst as cst

from attnlint.analysis.callers import Visit
from attnlint.analysis.evidence import Strength
from attnlint.analysis.graph import AttentionCall
from attnlint.analysis.nullness import may_be_none, present
from attnlint.analysis.signatures import CALLS
from attnlint.analysis.sites import FileFacts, Site
from attnlint.checks.mask_access import mask_in, settles
from attnlint.checks.reporting import argument_name, code_of, finding, fix_from
from attnlint.findings import Finding, Fix
from attnlint.fixes.code import Code

_OPPOSITES = {
    cst.Equal: "!=",
    cst.NotEqual: "==",
    cst.LessThan: ">=",
    cst.GreaterThanEqual: "<",
    cst.GreaterThan: "<=",
    cst.LessThanEqual: ">",
}


def inverted_padding_mask(file: FileFacts) -> Iterator[Finding]:
    for site in file.module_sites:
        for attends in CALLS[site.visits[0].value.kind].attentions:
            if attends.padding:
                yield from _check(site, attends.padding)


def is_inverted(visit: Visit[AttentionCall], slot: str) -> bool:
    mask = mask_in(visit, slot)
    return mask.marks == "tokens"


def _check(site: Site[AttentionCall], slot: str) -> Iterator[Finding]:
    def settled(visit: Visit[AttentionCall]) -> bool:
        looks_right = visit.facts.masks.of(visit.value.value_of(slot)).marks == "padding"
        return settles(visit, slot) or (looks_right and visit.hops > 0)

    visits = site.contexts(settled)
    inverted = [visit for visit in visits if is_inverted(visit, slot)]
    if not inverted:
        return
    call, mask = inverted[0].value, mask_in(inverted[0], slot)
    given = [v for v in visits if present(v.value.value_of(slot), v.value.guard.facts)]
    known = [v for v in given if mask_in(v, slot).is_known or not _has_no_caller(v)]
    everywhere = all(visit in inverted and mask_in(visit, slot).exact for visit in known)
    name = argument_name(call, slot)
    number = "1" if mask.strength == Strength.CONVENTION or mask.dtype != "bool" else "True"
    yield finding(
        "inverted-padding-mask",
        call,
        f"`{name}` marks real tokens with {number}, but `{slot}` hides what is True",
        "every real token is hidden and only padding is attended to",
        mask.reasons,
        flip_fix(visits, slot) if everywhere else None,
        "pass `mask == 0` from the callers whose mask marks the real tokens",
    )


def _has_no_caller(visit: Visit[AttentionCall]) -> bool:
    """Whether a function only returns the model, which was then run on unknown inputs."""
    entry = [frame for frame in visit.value.frame.stack() if frame.function][-1:]
    is_method = any(frame.receiver for frame in entry)
    return visit.from_outside and visit.facts.run.start.kind == "function" and is_method


def flip_fix(visits: list[Visit[AttentionCall]], slot: str) -> Fix | None:
    """Pass the opposite of a mask, as a bool."""
    call = visits[0].value
    node = call.named[slot].node if slot in call.named else None
    if node is None:
        return None
    operands = [(value, v.value.guard.facts) for v in visits if (value := v.value.value_of(slot))]
    code = code_of(call)
    text = flipped(code, node, any(may_be_none(value, facts) for value, facts in operands))
    return fix_from("unsafe", f"pass `{' '.join(text.split())}`", [code.replace(node, text)])


def flipped(code: Code, node: cst.BaseExpression, optional: bool) -> str:
    """Code for a bool mask that is True where `node` is zero, whatever its dtype."""
    match node:
        case cst.Name("None"):
            return "None"
        case cst.IfExp(test, body, orelse) if "None" in (code.text(body), code.text(orelse)):
            arms = [flipped(code, arm, optional=False) for arm in (body, orelse)]
            return f"{arms[0]} if {code.text(test, parentheses=True)} else {arms[1]}"
        case cst.Comparison(left, [target]) if type(target.operator) in _OPPOSITES:
            sides = [code.text(side, parentheses=True) for side in (left, target.comparator)]
            return f" {_OPPOSITES[type(target.operator)]} ".join(sides)
        case cst.UnaryOperation(cst.BitInvert(), inverted):
            return code.text(inverted, parentheses="\n" in code.text(inverted))
        case cst.Call(cst.Attribute(value, cst.Name("bool" | "float")), []):
            return flipped(code, value, optional=False)
    if not optional:
        return f"{code.atom(node)} == 0"
    first, later = code.reusable(node, "keep")
    return f"None if {first} is None else {later} == 0"
