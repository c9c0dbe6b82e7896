"""ATN201: attention weights that are computed and thrown away."""

import re
from collections.abc import Iterator, Sequence

import libcst as cst

from attnlint.analysis.analyzer import top_of
from attnlint.analysis.callers import Visit
from attnlint.analysis.conditions import truth
from attnlint.analysis.evidence import Reason
from attnlint.analysis.graph import AttentionCall, Function, Operation
from attnlint.analysis.nullness import present
from attnlint.analysis.sites import FileFacts, Site, anchor
from attnlint.analysis.uses import other_callees
from attnlint.analysis.weights import Condition, weights_use
from attnlint.checks.hazards import hazards_of
from attnlint.checks.reporting import callee_name, code_of, finding, fix_from
from attnlint.findings import Edit, Finding
from attnlint.fixes.code import Code

_OTHER_MODULE_STORED = re.compile(
    r"\.(?:(?<=self(\.))|)\s*(\w+)\s*=(?!=)(?!\s*[\w.]*MultiheadAttention\s*\()"
)
_EXTRA_KEYS = ("add_bias_kv", "add_zero_attn")


def unused_weights(file: FileFacts) -> Iterator[Finding]:
    for site in file.module_sites:
        use = weights_use(site)
        if use is None or use.kind not in ("unused", "conditional"):
            continue
        call, hazards = site.visits[0].value, hazards_of(file.analyzer)
        if any(hazard.reaches(call) for hazard in hazards):
            continue
        doubts = [Reason.at(v.value, doubt) for v in site.visits for doubt in _doubts(file, v)]
        doubts += (hazard.reason for hazard in hazards if hazard.reaches(call) is None)
        setting = _setting(code_of(call), use.conditions)
        read = f"read only when `{setting}`" if use.conditions else "never read"
        remedy = f"pass `need_weights={setting}`"
        yield finding(
            "unused-weights",
            call,
            f"`{callee_name(call)}` computes attention weights that are {read}",
            "the full weight matrix is built, which keeps torch off its fused attention kernels",
            list(dict.fromkeys(doubts))[:2],
            fix_from("unsafe" if doubts else "safe", remedy, _edits(site, setting)),
            f"{remedy}, unless the call's other arguments or modules rule it out",
        )


def _setting(code: Code, conditions: Sequence[Condition]) -> str:
    """The fast path takes only a real bool: None and 1 raise there."""
    parts = [_as_true(code, *condition) for condition in conditions]
    text = " or ".join(dict.fromkeys(part for part, _ in parts)) or "False"
    return text if all(is_bool for _, is_bool in parts) else f"bool({text})"


def _as_true(code: Code, node: cst.BaseExpression, outcome: bool) -> tuple[str, bool]:
    """Code that is true when the test has this outcome, and whether it is sure to be a bool."""
    if outcome:
        return code.text(node), _is_bool(node)
    if isinstance(node, cst.UnaryOperation):
        return _as_true(code, node.expression, True)
    return f"not {code.atom(node)}", True


def _is_bool(node: cst.BaseExpression) -> bool:
    match node:
        case cst.BooleanOperation(left, _, right):
            return _is_bool(left) and _is_bool(right)
        case cst.Comparison(_, [cst.ComparisonTarget(cst.Is() | cst.IsNot())]):
            return True
        case cst.Attribute(_, cst.Name("training")) | cst.UnaryOperation(cst.Not()):
            return True
    return False


def _edits(site: Site[AttentionCall], setting: str) -> list[Edit] | None:
    """None if the same expression is known to call a module that is not torch's, too."""
    for other in (other for visit in site.visits for other in other_callees(visit)):
        unfollowed = other.callee if isinstance(other, Operation) else None
        if other.op != "call" or isinstance(unfollowed, Function):
            return None
    call = site.visits[0].value
    given = call.named["need_weights"].node if "need_weights" in call.named else None
    code = code_of(call)
    is_open = call.arguments.more_positional or call.arguments.more_keywords
    is_absent = "need_weights" not in call.named and not is_open
    if is_absent and isinstance(call.node, cst.Call) and code.spreads_only_literals(call.node):
        return code.add_argument(call.node, f"need_weights={setting}")
    return code.set_argument(call.node, given, "need_weights", setting)


def _doubts(file: FileFacts, visit: Visit[AttentionCall]) -> Iterator[str]:
    """Why turning the weights off might change what this call does."""
    call = visit.value
    if _hint_may_differ_from_mask(visit):
        yield "without weights, `is_causal` overrides a mask that is not proven to be causal"
    if call.outer:
        yield "the module overrides `forward`, and other callers may read its weights"
    handed_in = visit.facts.run.start is not top_of(anchor(call)[0].definition)
    only_annotated = call.module is not None and isinstance(call.module.node, cst.Param)
    if handed_in or only_annotated or other_callees(visit) or _may_be_replaced(file, call):
        yield "another module, which may not take `need_weights`, can be called here"


def _hint_may_differ_from_mask(visit: Visit[AttentionCall]) -> bool:
    call, facts = visit.value, visit.value.guard.facts
    hint, masks = call.value_of("is_causal"), present(call.value_of("attn_mask"), facts)
    if not hint or not masks or truth(hint, facts) is False:
        return False
    built = call.module.constructor if call.module else None
    if built is None or any(name in built.named for name in _EXTRA_KEYS):
        return True
    return not all(visit.facts.masks.of(mask).is_causal() for mask in masks)


def _may_be_replaced(file: FileFacts, call: AttentionCall) -> bool:
    """Whether a subclass or a user of the class puts something else in the module's attribute."""
    names = set(call.module.names()) if call.module else set()
    return bool(names) and any(
        name in names and bool(own) == (user.kind == "class")
        for user in file.analyzer.users(top_of(call.frame.definition))
        for own, name in top_of(user).scan(_OTHER_MODULE_STORED.findall)
    )
