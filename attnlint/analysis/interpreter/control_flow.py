"""Branches, which are all taken and then joined, and loops, which run once or twice."""

from collections.abc import Callable, Sequence

import libcst as cst

from attnlint.analysis.graph import Arguments, Const, External, Guard, Operand, Test, Value
from attnlint.analysis.interpreter.containers import elements
from attnlint.analysis.interpreter.machine import Machine
from attnlint.project.syntax import walk

_State = tuple[Guard, dict[str, Value]]
_MOST_PASSES = 12


def _branch(
    m: Machine,
    test: Value,
    syntax: cst.BaseExpression | None,
    arms: Sequence[tuple[cst.CSTNode | None, Callable[[], bool]]],
) -> bool:
    """`arms` are the syntax and the action for a true and for a false test."""
    frame, guard, node = m.frame, m.guard, m.node
    before, verdict = frame.variables, m.truth(test)
    ends: list[_State] = []
    for outcome, (block, action) in zip((True, False), arms, strict=True):
        if verdict is (not outcome):
            frame.skipped += [block] if block else []
            continue
        m.guard, frame.variables = guard, dict(before)
        m.assume(test, outcome, syntax)
        if action():
            ends.append((m.guard, frame.variables))
    m.guard, m.node = guard, node
    if len(ends) == 2:
        then, frame.variables = ends[0][1], ends[1][1]
        written = Test(syntax, True, frame, before) if syntax else None
        for name, value in then.items():
            other = frame.variables.get(name, value)
            if other is not value:
                value = m.branches(test, written, value, other)
            frame.variables[name] = value
    elif ends:
        m.guard, frame.variables = ends[0]
        if verdict is not None and not frame.returns:  # both arms would have led here
            m.guard = Guard(m.guard.facts, guard.tests)
    return bool(ends)


def _arm(m: Machine, block: cst.CSTNode | None) -> tuple[cst.CSTNode | None, Callable[[], bool]]:
    return block, lambda: m.execute(block) if block else True


def run_if(m: Machine, node: cst.If) -> bool:
    return _branch(m, m.evaluate(node.test), node.test, [_arm(m, node.body), _arm(m, node.orelse)])


def _any_of(m: Machine, actions: Sequence[Callable[[], bool]]) -> bool:
    if len(actions) == 1:
        return actions[0]()
    half = len(actions) // 2
    arms = [(None, lambda: _any_of(m, actions[:half])), (None, lambda: _any_of(m, actions[half:]))]
    return _branch(m, m.unknown(), None, arms)


def run_try(m: Machine, node: cst.Try | cst.TryStar) -> bool:
    def body() -> bool:
        return m.execute(node.body) and (m.execute(node.orelse) if node.orelse else True)

    # At the top of a file, a handler stands in for an import that the analysis takes as present.
    handlers = [_arm(m, handler.body)[1] for handler in node.handlers if m.frame.function]
    continues = _any_of(m, [body, *handlers])
    return (m.execute(node.finalbody.body) if node.finalbody else True) and continues


def run_match(m: Machine, node: cst.Match) -> bool:
    subject = m.evaluate(node.subject)

    def case(branch: cst.MatchCase) -> Callable[[], bool]:
        def action() -> bool:
            for part in walk(branch.pattern):
                if isinstance(part, cst.MatchAs | cst.MatchStar) and part.name:
                    m.assign(part.name, Operand(m.unknown(subject)))
            m.frame.skipped += [branch.guard] if branch.guard else []
            return m.execute(branch.body)

        return action

    def first_match(cases: Sequence[cst.MatchCase]) -> bool:
        if not cases:
            return True
        if (test := _case_test(m, subject, cases[0])) is not None:
            arms = [(cases[0], case(cases[0])), (None, lambda: first_match(cases[1:]))]
            if m.truth(test):
                m.frame.skipped += cases[1:]
            return _branch(m, test, None, arms)
        last = cases[-1].pattern
        exhaustive = isinstance(last, cst.MatchAs) and last.pattern is None
        return _any_of(m, [*map(case, cases), *([] if exhaustive else [lambda: True])])

    return first_match(node.cases)


def _case_test(m: Machine, subject: Value, branch: cst.MatchCase) -> Value | None:
    """`case nn.Linear() | nn.Conv1d():` as a test of the type. None for any other pattern."""
    whole = branch.pattern
    patterns = [e.pattern for e in whole.patterns] if isinstance(whole, cst.MatchOr) else [whole]
    kinds = [
        p.cls for p in patterns if isinstance(p, cst.MatchClass) and not (p.patterns or p.kwds)
    ]
    if branch.guard or len(kinds) < len(patterns):
        return None
    wanted = m.items([m.evaluate(kind) for kind in kinds], kind="tuple")
    return m.call(External("builtins.isinstance"), Arguments.of(subject, wanted))


def leave_pass(m: Machine, node: cst.Break | cst.Continue) -> bool:
    m.frame.loop_exits.append((m.guard, dict(m.frame.variables)))
    return False


def run_loop(m: Machine, node: cst.For | cst.While) -> bool:
    frame = m.frame
    if isinstance(node, cst.For):
        found, complete = elements(m, m.evaluate(node.iter))
    else:
        found, complete = [m.evaluate(node.test)], False
    if not found:
        frame.skipped.append(node.body)
    before, skipped = dict(frame.variables), len(frame.skipped)
    for item in found[:_MOST_PASSES]:
        _one_pass(m, node, item, complete)
    if not complete or len(found) > _MOST_PASSES:
        changed = _changed(before, frame.variables)
        for name in changed:
            m.run.carried.append((before[name], frame.variables[name]))
        _forget_constants(m, before, changed)
        # A later pass may take a branch that the first could not, or read this pass's weights.
        decided = len(frame.skipped) > skipped and any(
            isinstance(before[n], Const) for n in changed
        )
        if decided or any(frame.variables[name].exposes for name in changed):
            _one_pass(m, node, found[-1], False)
            _forget_constants(m, before, changed)
    return m.execute(node.orelse) or True if node.orelse else True


def _changed(before: dict[str, Value], after: dict[str, Value]) -> list[str]:
    return [name for name, value in before.items() if after.get(name, value) is not value]


def _forget_constants(m: Machine, before: dict[str, Value], changed: Sequence[str]) -> None:
    variables = m.frame.variables
    for name in changed:
        if isinstance(variables[name], Const):
            variables[name] = m.unknown(before[name], variables[name])


def _one_pass(m: Machine, node: cst.For | cst.While, item: Value, certain: bool) -> None:
    frame, guard = m.frame, m.guard
    outer_exits, frame.loop_exits = frame.loop_exits, []
    before = dict(frame.variables)
    if isinstance(node, cst.For):
        m.assign(node.target, Operand(item))
    if not certain:  # what the pass stores or appends happens any number of times
        m.assume(m.operation("repeats"), True, None)
    if m.execute(node.body):
        leave_pass(m, cst.Continue())
    ends, frame.loop_exits = frame.loop_exits, outer_exits
    m.guard, m.node = guard, node
    frame.variables = dict(ends[-1][1]) if ends else before
    for name, value in frame.variables.items() if len(ends) > 1 else ():
        outcomes = [(end.facts, variables.get(name, value)) for end, variables in ends]
        if any(other is not value for _, other in outcomes):
            frame.variables[name] = m.join(outcomes)
