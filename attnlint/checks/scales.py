"""ATN601: scores that are not scaled by one over the root of the head's width."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from attnlint.analysis.analyzer import Analyzer
from attnlint.analysis.callers import Visit
from attnlint.analysis.evidence import Reason
from attnlint.analysis.facts import Facts
from attnlint.analysis.graph import Value
from attnlint.analysis.manual.candidates import has_unusual_root, neighbours_naming
from attnlint.analysis.manual.scale_faults import FaultKind, ScaleFault, scale_fault
from attnlint.analysis.manual.scales import Scaling, scalings
from attnlint.analysis.manual.widths import Widths
from attnlint.analysis.sites import FileFacts, Site
from attnlint.checks.reporting import finding
from attnlint.checks.scale_fixes import scale_fix
from attnlint.findings import Finding
from attnlint.project.outline import Definition

_Judged = list[tuple[Scaling, ScaleFault | None]]
_TOO_FLAT = "the softmax is too flat, so attention stays close to an average"
_WORDING: dict[FaultKind, tuple[str, str]] = {
    "model width": ("the scores are scaled by the model's width, not the head's", _TOO_FLAT),
    "multiplied": (
        "the scores are multiplied by the root of the width, not divided by it",
        "the softmax saturates and gets little gradient",
    ),
    "twice": ("the scores are divided by the root of the width twice", _TOO_FLAT),
}


def wrong_scale(file: FileFacts) -> Iterator[Finding]:
    sites: list[Site[Any]] = [*file.manual_sites, *file.sdpa_sites]
    found = {report.place: report for site in sites for report in _check(file, site)}
    return iter(found.values())


def _check(file: FileFacts, site: Site[Value]) -> Iterator[Finding]:
    judge = cache(_judged)
    visits = site.contexts(
        lambda visit: _is_settled(file.analyzer, visit, judge(visit.value, visit.facts)),
        _may_set_scale,
    )
    judged = [pair for visit in visits for pair in judge(visit.value, visit.facts)]
    by_place: dict[Value, list[ScaleFault]] = {}
    for _, fault in judged:
        if fault:
            by_place.setdefault(_seat(file, site, fault), []).append(fault)
    for seat, (fault, *_) in by_place.items():
        node = fault.factor.step.node
        through = [f for path, f in judged if any(x.step.node is node for x in path.factors)]
        agreed = all(other and other.kind == fault.kind for other in through)
        yield finding(
            "wrong-scale",
            seat,
            *_WORDING[fault.kind],
            _reasons(fault),
            scale_fix(fault) if agreed else None,
            "scale the scores once, by one over the root of the head's width",
        )


def _judged(attention: Value, facts: Facts) -> _Judged:
    return [(path, scale_fault(facts.shapes, path)) for path in scalings(attention)]


def _seat(file: FileFacts, site: Site[Value], fault: ScaleFault) -> Value:
    step = fault.factor.step
    return step if step.frame.definition.outline is file.outline else site.visits[0].value


def _is_settled(analyzer: Analyzer, visit: Visit[Value], judged: _Judged) -> bool:
    if any(fault for _, fault in judged) or not any(_is_open(visit, path) for path, _ in judged):
        return True
    start = visit.facts.run.start
    return not any(map(_may_set_scale, neighbours_naming(start) or analyzer.users(start)))


def _may_set_scale(caller: Definition) -> bool:
    """Running a caller is slow, and its text shows whether it divides a width or takes a root."""
    return has_unusual_root(caller) or (caller.name == "__init__" and "//" in caller.code)


def _is_open(visit: Visit[Value], path: Scaling) -> bool:
    """Whether a caller gives the scale, or a size on which it depends."""
    powers = [power for factor in path.factors for power in factor.powers]
    if any(power.base.op == "input" and not power.written for power in powers):
        return True
    roots = [power.base for power in powers if power.written]
    if not roots or path.product is None:
        return False
    widths = Widths(visit.facts.shapes, path.product)
    return not all(map(widths.is_any_width, roots))


def _reasons(fault: ScaleFault) -> Iterator[Reason]:
    for factor in fault.path.factors:
        if factor.is_default:
            yield Reason.at(factor.step, "SDPA divides by the root of the query's width itself")
        elif factor.roots and factor is not fault.factor:
            yield Reason.at(factor.step, "`{code}` scales as well")
        for root in factor.roots:
            if root.written:
                yield Reason.at(root.written, "the scale comes from `{code}`")
    size = fault.widths.summed[0].size if fault.widths.summed else None
    if fault.kind == "model width" and isinstance(size, Value) and size.op:
        yield Reason.at(size, "a head's width is `{code}`")
