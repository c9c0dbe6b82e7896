"""ATN602: `view` or `reshape` where axes have to be swapped."""

import re
from collections.abc import Iterator
from typing import Any

import libcst as cst

from attnlint.analysis.analyzer import top_of
from attnlint.analysis.facts import Facts
from attnlint.analysis.graph import Value
from attnlint.analysis.manual.candidates import (
    RESHAPE,
    is_called_in,
    neighbours_naming,
    splits_heads,
    units_around_imported_attention,
)
from attnlint.analysis.manual.heads import counts_heads
from attnlint.analysis.manual.scrambles import Scramble, scrambles
from attnlint.analysis.shapes.axes import Shape
from attnlint.analysis.sites import FileFacts, Site
from attnlint.analysis.uses import downstream
from attnlint.checks.reporting import code_of, finding, fix_from
from attnlint.findings import Edit, FileError, Finding
from attnlint.project.outline import Definition

_MIXED = "each row holds pieces of different tokens, heads or samples"
_WORDING = {
    "swap": ("a reshape stands in for a transpose, but it moves no data", _MIXED),
    "split": ("the heads are put before the tokens by a reshape, with no transpose", _MIXED),
    "merge": ("the heads are merged while they still come before the tokens", _MIXED),
    "misnamed": ("the pattern names the axes in another order than the tensor has them", _MIXED),
    "unmoved": (
        "the heads are split off but never swapped with the tokens",
        "the heads of a token attend to each other, and tokens never do",
    ),
}
_HEADS = re.compile(r"head|\b(?:n_?)?h\b", re.IGNORECASE)


def scrambled_heads(file: FileFacts) -> Iterator[Finding]:
    sites: list[Site[Any]] = [*file.manual_sites, *file.sdpa_sites]
    runs = [*file.module_runs, *(visit.facts for site in sites for visit in site.visits)]
    helpers = dict.fromkeys(top_of(site.frame.definition) for site in sites)
    runs += [facts for helper in helpers for facts in _runs_of_users(file, helper)]
    runs += file.runs_of(units_around_imported_attention(file.outline))
    found: dict[cst.CSTNode, tuple[Facts, Scramble]] = {}
    for facts in dict.fromkeys(runs):
        for scramble in scrambles(facts):
            if scramble.step.frame.definition.outline is file.outline:
                found.setdefault(scramble.step.node, (facts, scramble))
    for facts, scramble in found.values():
        yield finding(
            "scrambled-heads",
            scramble.step,
            *_WORDING[scramble.kind],
            fix=fix_from("unsafe", "move the axes with a transpose", _edits(facts, scramble)),
            advice="reshape in the tensor's own axis order, and swap axes with a transpose",
        )


def _runs_of_users(file: FileFacts, helper: Definition) -> Iterator[Facts]:
    """Heads are often split and merged by a class of the same file that calls the attention."""
    for unit in () if helper.scan(splits_heads) else neighbours_naming(helper):
        code = (unit.parent or unit).code
        if is_called_in(unit, helper) and RESHAPE.search(code) and _HEADS.search(code):
            try:
                yield file.analyzer.facts_covering(unit, frozenset({helper}))
            except FileError as error:
                file.refuse(error)


def _edits(facts: Facts, scramble: Scramble) -> list[Edit] | None:
    step, node = scramble.step, scramble.step.node
    if not isinstance(node, cst.Call) or not isinstance(node.func, cst.Attribute):
        return None
    code = code_of(step)
    if node.func.value is not step.arguments.operands()[0].node or "#" in code.text(node):
        return None
    before, after = facts.shapes.of(step.source), facts.shapes.of(step) or ()
    sizes = [code.text(argument.value) for argument in node.args if not argument.star]
    calls = None
    if scramble.kind == "swap" and before:
        calls = _permuted(before, after)
    elif scramble.kind == "merge" and before and len(before) == 4 and len(after) == 3:
        heads_lead = after[0] is before[0] and counts_heads(facts.shapes, before[1])
        if heads_lead and len(sizes) == len(node.args):
            calls = f"transpose(1, 2).{step.op.replace('view', 'reshape')}({', '.join(sizes)})"
    elif scramble.kind == "split" and len(sizes) == len(after) == 4 and _heads_second(facts, after):
        calls = f"{step.op}({', '.join(sizes[i] for i in (0, 2, 1, 3))}).transpose(1, 2)"
    if calls is None:
        return None
    if scramble.kind != "merge" and _is_viewed(step):
        calls += ".contiguous()"
    start, end = code.definition.span(node.func.attr)[0], code.definition.span(node)[1]
    return [code.edit(start, end, calls)]


def _heads_second(facts: Facts, shape: Shape) -> bool:
    return not shape[1].is_one and not any(counts_heads(facts.shapes, shape[i]) for i in (0, 2))


def _permuted(before: Shape, after: Shape) -> str | None:
    if len(set(before)) != len(after) or set(before) != set(after):
        return None
    order = [before.index(axis) for axis in after]
    moved = [str(index) for index, source in enumerate(order) if index != source]
    if len(moved) == 2:
        return f"transpose({', '.join(moved)})"
    return f"permute({', '.join(map(str, order))})"


def _is_viewed(step: Value) -> bool:
    """A later `view` needs the memory order that the reshape used to leave."""
    return any(user.op in ("view", "view_as") for user in downstream(step, 3))
