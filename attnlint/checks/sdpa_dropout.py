"""ATN605: a `dropout_p` that stays the same in eval mode."""

import re
from collections.abc import Iterator

from attnlint.analysis.callers import Visit
from attnlint.analysis.conditions import constant, options
from attnlint.analysis.evidence import Reason
from attnlint.analysis.graph import AttentionCall, Choice, Const, Frame, Instance, Operand, Value
from attnlint.analysis.sites import FileFacts, Site
from attnlint.checks.reporting import argument_name, code_of, finding, fix_from
from attnlint.findings import Edit, Finding

_MODE = re.compile(r"train|eval|infer|determin", re.IGNORECASE)
_HANDLES_MODES = re.compile(
    r"def\s+(?:train|eval)\s*\(|assert\b.*drop\w*\s*==\s*0(?:\.0*)?(?![\d.])"
)
_MOST_SOURCES = 64


def sdpa_dropout_in_eval(file: FileFacts) -> Iterator[Finding]:
    for site in file.sdpa_sites:
        if site.visits[0].value.value_of("dropout_p"):
            yield from _check(site)


def _check(site: Site[AttentionCall]) -> Iterator[Finding]:
    calls = [visit.value for visit in site.contexts(_is_settled)]
    faulty = [call for call in calls if _drops_in_eval(call)]
    if not faulty:
        return
    rate = faulty[0].named["dropout_p"].value
    edits = list(dict.fromkeys(map(_gate, faulty)))
    yield finding(
        "sdpa-dropout-in-eval",
        faulty[0],
        f"`dropout_p={argument_name(faulty[0], 'dropout_p')}` does not depend on `self.training`",
        "attention weights are dropped in eval mode too, so predictions vary from call to call",
        [Reason.at(rate, "the rate is set once, by `{code}`")] if rate.from_constructor else [],
        fix_from("unsafe", "pass the rate only `if self.training`", edits),
        "pass 0.0 unless the module is training",
    )


def _is_settled(visit: Visit[AttentionCall]) -> bool:
    call = visit.value
    rate = call.value_of("dropout_p")
    if rate is None or _runs_in_one_mode(call) or any(map(_is_mode, _sources(rate))):
        return True
    if _is_zero(rate, call):
        return True
    return _is_fixed(rate) and _module_frame(call) is not None


def _drops_in_eval(call: AttentionCall) -> bool:
    rate, frame = call.value_of("dropout_p"), _module_frame(call)
    if rate is None or frame is None or _is_zero(rate, call) or _runs_in_one_mode(call):
        return False
    owner = frame.definition.parent or frame.definition
    return _is_fixed(rate) and not _HANDLES_MODES.search(owner.code)


def _is_zero(rate: Value, call: AttentionCall) -> bool:
    known = options(rate, call.guard.facts)
    return all(isinstance(option, Const) and not constant(option) for option in known)


def _runs_in_one_mode(call: AttentionCall) -> bool:
    return any(_is_mode(source) for fact in call.guard.facts for source in _sources(fact))


def _is_mode(value: Value) -> bool:
    """A look at `self.training` or the like. In a constructor, that is always true."""
    return not value.from_constructor and any(map(_MODE.search, value.names()))


def _sources(value: Value) -> list[Value]:
    found = [value]
    for source in found:
        if not source.from_constructor and len(found) < _MOST_SOURCES:
            parts = [source.condition] if isinstance(source, Choice) else []
            found += [v for v in (*parts, *source.inputs()) if v not in found]
    return found


def _is_fixed(rate: Value) -> bool:
    """Whether the rate follows from what the module was built with."""
    sources = _sources(rate)
    opaque = ("input", "unknown", "call")
    return not any(_is_mode(s) or (s.op in opaque and not s.from_constructor) for s in sources)


def _module_frame(call: AttentionCall) -> Frame | None:
    return next(filter(_is_module_method, call.frame.stack()), None)


def _is_module_method(frame: Frame) -> bool:
    module = frame.receiver
    if not isinstance(module, Instance) or module.cls is None:
        return False
    ancestors = (getattr(base, "name", "") for base in module.cls.lineage or ())
    return bool(module.kind) or any(name.endswith(("Module", "Model")) for name in ancestors)


def _gate(call: AttentionCall) -> Edit | None:
    """Gate the rate where it leaves the module: at the call, or at the call of a helper."""
    rate = call.named["dropout_p"]
    operand: Operand | None = rate
    for frame in call.frame.stack():
        if _is_module_method(frame):
            if not (operand and operand.node) or frame.variables.get("self") is not frame.receiver:
                return None
            code = code_of(frame)
            is_number = isinstance(rate.value, Const) and rate.value.node is operand.node
            text = code.text(operand.node) if is_number else code.atom(operand.node)
            return code.replace(operand.node, f"{text} if self.training else 0.0")
        passed = [given for given in frame.arguments.operands() if given.value is rate.value]
        operand = passed[0] if len(passed) == 1 else None
    return None
