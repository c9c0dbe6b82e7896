"""ATN401, ATN402 and ATN405: `batch_first` against the data, and against the other modules."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import libcst as cst

from attnlint.analysis import operations as ops
from attnlint.analysis.callers import Visit
from attnlint.analysis.evidence import Reason, Strength
from attnlint.analysis.facts import Facts
from attnlint.analysis.graph import AttentionCall, Constructor, Input, Operation, Table
from attnlint.analysis.layouts import (
    Flag,
    Layout,
    agreed_flag,
    declared_flags,
    flag_of,
    flag_settings,
    flags_of,
    layout_of,
)
from attnlint.analysis.shapes.axes import Axis, Shape
from attnlint.analysis.signatures import CALLS, MHA, RECURRENT
from attnlint.analysis.sites import FileFacts
from attnlint.analysis.uses import may_come_from_callers
from attnlint.checks.reporting import callee_name, code_of, finding, fix_from, is_literal
from attnlint.findings import Finding, Fix

_Visit = Visit[AttentionCall]
_EFFECT = "attention runs across the samples of a batch, and tokens never see each other"
_ADVICE = "swap the first two axes around the call, or give the module the other layout"


class _Use(NamedTuple):
    """A call of a module that has a layout, with the axes of its inputs."""

    call: Operation
    flag: Flag
    shapes: list[Shape]


def layout_name(batch_first: bool) -> str:
    return "batch-first" if batch_first else "sequence-first"


def _input_shapes(facts: Facts, call: Operation) -> list[Shape]:
    if isinstance(call, AttentionCall):
        inputs = [call.value_of(name) for name in CALLS[call.kind].data]
    else:
        inputs = [call.source]
    return [shape for value in inputs if (shape := facts.shapes.of(value)) and len(shape) == 3]


def input_layout(facts: Facts, call: Operation) -> Layout | None:
    """The layout of a call's inputs, where the strongest evidence on them agrees."""
    found = _input_layouts(facts, call)
    strength = max((layout.strength for layout in found), default=None)
    best = [layout for layout in found if layout.strength == strength]
    return best[0] if len({layout.batch_first for layout in best}) == 1 else None


def _input_layouts(facts: Facts, call: Operation) -> list[Layout]:
    found = (_trusted_layout(facts, shape) for shape in _input_shapes(facts, call))
    return list(filter(None, found))


def _trusted_layout(facts: Facts, shape: Shape) -> Layout | None:
    """Beside an added axis of length 1, a seeming batch is often a set of patches or frames."""
    layout = layout_of(facts.shapes, shape)
    if layout and shape[1 if layout.batch_first else 0].is_one:
        return layout_of(facts.shapes, shape, exactly=Strength.DESCRIBED)
    return layout


def _contradiction(facts: Facts, call: Operation, flag: Flag) -> Layout | None:
    layout = input_layout(facts, call)
    if layout is None or layout.batch_first == flag.batch_first or layout.strength < Strength.USAGE:
        return None
    return None if flag.batch_first and _may_be_meant(facts, call, layout) else layout


def _may_be_meant(facts: Facts, call: Operation, layout: Layout) -> bool:
    """Whoever wrote `batch_first=True` has thought about it, and may have left old words behind.

    A batch of one whose sequence is the samples is how attention between samples is written.
    """
    shapes = _input_shapes(facts, call)
    if layout.strength <= Strength.USAGE or all(shape[0].is_one for shape in shapes):
        return True
    disputed = any(c.role == "batch" for shape in shapes for c in facts.shapes.claims(shape[0]))
    return layout.strength == Strength.DESCRIBED and disputed


def _uses_by_layout(facts: Facts) -> dict[bool, list[_Use]]:
    uses: dict[bool, list[_Use]] = {False: [], True: []}
    recurrent = (value for value in facts.run.values if ops.kind_of(value) in RECURRENT)
    for call in (*(call for call in facts.run.calls if not call.delegates), *recurrent):
        assert isinstance(call, Operation)
        if (flag := agreed_flag(call)) and (shapes := _input_shapes(facts, call)):
            uses[flag.batch_first].append(_Use(call, flag, shapes))
    return uses


def _rivals(visit: _Visit, flag: Flag) -> list[_Use]:
    """Modules of the other layout that get the same axes in the same order, on the same path."""
    facts, shapes = visit.value.guard.facts, _input_shapes(visit.facts, visit.value)
    return [
        use
        for use in visit.facts.once(_uses_by_layout)[not flag.batch_first]
        if any(theirs[:2] == ours[:2] for theirs in use.shapes for ours in shapes)
        and all(
            facts.get(fact, outcome) == outcome for fact, outcome in use.call.guard.facts.items()
        )
        and use.call.node is not visit.value.node
    ]


def _is_settled(visit: _Visit) -> bool:
    """Whether callers could show a fault, or overrule the evidence for one."""
    facts, call = visit.facts, visit.value
    flag, layout = agreed_flag(call), input_layout(facts, call)
    if layout and flag and layout.strength >= Strength.RECURRENT:
        return True
    if flag and flag.batch_first and not _rivals(visit, flag):
        agrees = layout is not None and layout.batch_first
        if agrees or (layout is None and visit.hops):
            return True  # sequence-first data is rare, and is made near the module that gets it
    if not _fed_by_callers(facts, call):
        return layout is None or flag is not None
    return flag is None and not any(may_come_from_callers(part) for part in flag_settings(call))


def _axes_of_inputs(facts: Facts) -> set[Axis]:
    given = (facts.shapes.of(value) or () for value in facts.run.values if isinstance(value, Input))
    return {leaf for shape in given for axis in shape for leaf in (axis, *axis.leaves())}


def _fed_by_callers(facts: Facts, call: AttentionCall) -> bool:
    known = facts.once(_axes_of_inputs)
    axes = (axis for shape in _input_shapes(facts, call) for axis in shape[:2])
    return any(part in known for axis in axes for part in (axis, *axis.leaves()))


def layouts(file: FileFacts) -> Iterator[Finding]:
    for site in file.module_sites:
        visits = site.contexts(_is_settled)
        if found := next(filter(None, (_fault(visits, visit) for visit in visits)), None):
            yield found


def _fault(visits: list[_Visit], visit: _Visit) -> Finding | None:
    flag = agreed_flag(visit.value)
    if (mixed := _mixed_inside(visits, visit)) or flag is None:
        return mixed
    return (
        _inputs_disagree(visit, flag)
        or _against_data(visits, visit, flag)
        or _against_rival(visits, visit, flag)
    )


def _inputs_disagree(visit: _Visit, flag: Flag) -> Finding | None:
    """Only one of two inputs was swapped. No flag suits both, and old words are no proof of it."""
    call = visit.value
    found = _input_layouts(visit.facts, call)
    proven = {each.batch_first: each for each in found if each.strength >= Strength.RECURRENT}
    if len(proven) < 2:
        return None
    mine, other = layout_name(flag.batch_first), layout_name(not flag.batch_first)
    return finding(
        "layout-mismatch",
        call,
        f"`{callee_name(call)}` is {mine}, but one of its inputs is {other}",
        "it raises, or mixes samples where the batch is as long as the sequence",
        [*proven[not flag.batch_first].reasons, *_flag_reason(flag)],
        advice="give every input the same layout",
    )


def _against_data(visits: list[_Visit], visit: _Visit, flag: Flag) -> Finding | None:
    call, layout = visit.value, _contradiction(visit.facts, visit.value, flag)
    if layout is None:
        return None
    rivals = _rivals(visit, flag)
    mine, given = layout_name(flag.batch_first), layout_name(layout.batch_first)
    also = f", like `{callee_name(rivals[0].call)}`" if rivals else ""
    return finding(
        "mixed-batch-first" if rivals else "layout-mismatch",
        call,
        f"`{callee_name(call)}` is {mine}, but its input is {given}{also}",
        _EFFECT,
        [*layout.reasons, *_flag_reason(flag)],
        _flip(visits, flag),
        _ADVICE,
    )


def _against_rival(visits: list[_Visit], visit: _Visit, flag: Flag) -> Finding | None:
    """The module left at its default is to blame. An RNN's fault is shown on the attention."""
    call, data = visit.value, input_layout(visit.facts, visit.value)
    fits_data = data is not None and data.batch_first == flag.batch_first
    for rival in _rivals(visit, flag):
        if not (flag.explicit or fits_data):
            culprit = flag
        elif not (rival.flag.explicit or isinstance(rival.call, AttentionCall)):
            culprit = rival.flag
        else:
            continue  # the rival's own finding, or attention along each axis in turn
        mine, other = layout_name(flag.batch_first), callee_name(rival.call)
        return finding(
            "mixed-batch-first",
            call,
            f"`{callee_name(call)}` is {mine} and `{other}` is not, but they get the same axes",
            "one of the two runs across the samples of a batch",
            [*_flag_reason(culprit), *(data.reasons if data else ())],
            _flip(visits, culprit),
            _ADVICE,
        )
    return None


def _flag_reason(flag: Flag) -> list[Reason]:
    built = flag.constructor
    how = f"sets `batch_first={flag.batch_first}`" if flag.explicit else "has no `batch_first=True`"
    return [Reason(built.frame, built.node, f"the constructor {how}")] if built else []


def _mixed_inside(visits: list[_Visit], visit: _Visit) -> Finding | None:
    """A Layer with a replaced `self_attn`, or a Transformer with a custom half."""
    call = visit.value
    working = [flag for flag in flags_of(call) if flag]
    flags = [*working, *declared_flags(call.module, call.guard.facts)]
    if len({flag.batch_first for flag in flags}) < 2:
        return None
    layout = input_layout(visit.facts, call)
    wrong = [
        f for f in working if (f.batch_first != layout.batch_first if layout else not f.explicit)
    ]
    if not wrong:
        return None
    return finding(
        "mixed-batch-first",
        call,
        f"the parts of `{callee_name(call)}` disagree on `batch_first`",
        _EFFECT,
        _flag_reason(wrong[0]),
        _flip(visits, wrong[0]),
        "build every part with the same `batch_first`",
    )


def _flip(visits: list[_Visit], flag: Flag) -> Fix | None:
    """Change the constructor's flag, unless another call of its modules needs it as it is."""
    built = flag.constructor
    if built is None or (flag.explicit and not is_literal(built.named["batch_first"])):
        return None
    for facts in {visit.facts for visit in visits}:
        for use in chain(*facts.once(_uses_by_layout).values()):
            if _same_constructor(use.flag.constructor, built):
                layout = input_layout(facts, use.call)
                if layout and layout.batch_first == flag.batch_first:
                    return None
    code, value = code_of(built.frame), str(not flag.batch_first)
    given = built.named["batch_first"].node if flag.explicit else None
    edits = code.set_argument(built.node, given, "batch_first", value)
    if edits is None and isinstance(built.node, cst.Call) and _spreads_own_dict(built):
        edits = code.add_argument(built.node, f"batch_first={value}")
    return fix_from("unsafe", f"build the module with `batch_first={value}`", edits)


def _spreads_own_dict(built: Constructor) -> bool:
    """Whether `**settings` is known in full, and is no parameter that other callers fill."""
    spread = [argument.value for argument in getattr(built.node, "args", ()) if argument.star]
    tables = [built.frame.variables.get(getattr(node, "value", "")) for node in spread]
    return all(
        isinstance(t, Table) and not t.others and not isinstance(t.node, cst.Param) for t in tables
    )


def _same_constructor(first: Constructor | None, second: Constructor) -> bool:
    return first is not None and first.node is second.node


def sequence_first(file: FileFacts) -> Iterator[Finding]:
    for site in file.sites(file.module_runs, lambda facts: facts.run.instances):
        modules = [visit.value for visit in site.visits if visit.value.kind == MHA]
        if any((flag := flag_of(module, {})) and not flag.batch_first for module in modules):
            yield finding(
                "sequence-first",
                modules[0],
                "the module is not `batch_first=True`",
                "its inputs must be (sequence, batch, feature), unlike those of migrated code",
                advice="run `attnlint migrate batch-first`",
            )
