"""The interpreter's state, and the few ways in which values are made and joined."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import libcst as cst

from attnlint.analysis import conditions
from attnlint.analysis.conditions import Facts, is_none
from attnlint.analysis.graph import (
    Arguments,
    AttentionCall,
    Binding,
    Choice,
    Class,
    Const,
    External,
    Frame,
    Function,
    Guard,
    Items,
    Operand,
    Operation,
    Run,
    Sighting,
    Test,
    Value,
)
from attnlint.project.modules import Project
from attnlint.project.outline import Definition, Outline

_V = TypeVar("_V", bound=Value)
_MOST_OPTIONS = 8
_DEEPEST_TEST = 4


class Machine(ABC):
    """The abstract methods are the ways back into the interpreter, so imports run one way."""

    def __init__(self, project: Project, run: Run) -> None:
        self.project = project
        self.run = run
        self.main = {run.start, *run.through}
        """The top-level definitions that are known to lead to attention."""
        self.is_auxiliary = bool(run.through) and run.trace is None
        """A run made for the sake of other definitions only adds evidence, so it may see less."""
        self.frame = Frame(run.start)
        self.guard = Guard()
        self.node: cst.CSTNode = cst.Ellipsis()
        """The syntax being executed, which new values are attributed to."""
        self.memo: dict[Hashable, Value] = {}
        self.entries: Counter[tuple[cst.CSTNode, Definition]] = Counter()
        """How often each call has come to each function."""
        self.nested: list[Function | Class] = []
        """The functions and classes that were defined by code that ran."""
        self.script: Frame | None = None
        """The current top-level statement, when a whole script is run."""

    @abstractmethod
    def evaluate(self, node: cst.BaseExpression) -> Value: ...

    @abstractmethod
    def execute(self, node: cst.CSTNode) -> bool:
        """Run a statement or a suite. False if control never comes out of its end."""

    @abstractmethod
    def call(self, callee: Value, arguments: Arguments) -> Value: ...

    @abstractmethod
    def start(self, callee: Value) -> Value:
        """Call something as an unknown caller would."""

    @abstractmethod
    def assign(self, target: cst.BaseExpression, operand: Operand) -> None: ...

    @abstractmethod
    def global_value(self, outline: Outline, name: str) -> Value | None: ...

    def place(self, value: _V) -> _V:
        value.node, value.frame, value.guard = self.node, self.frame, self.guard
        return value

    def record(self, value: _V) -> _V:
        self.run.values.append(self.place(value))
        for operand in value.inputs():
            if type(users := operand.users) is list:
                users.append(value)
            else:
                operand.users = [value]
        return value

    def const(self, value: Any) -> Const:
        return self.place(Const(value))

    def external(self, name: str) -> Value:
        return self.once(name, lambda: External(name))

    def operation(self, op: str, *values: Value) -> Operation:
        return self.record(Operation(op, Arguments.of(*values)))

    def unknown(self, *sources: Value) -> Operation:
        return self.operation("unknown", *sources)

    def unfollowed(self, callee: Value, arguments: Arguments) -> Operation:
        result = self.record(Operation("call", arguments))
        result.callee = callee
        return result

    def items(self, values: Sequence[Value], complete: bool = True, kind: str = "list") -> Items:
        return self.record(Items(list(map(Operand, values)), complete, kind))

    def once(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """The same value for the same key, so that two tests of one setting go the same way."""
        if (value := self.memo.get(key)) is None:
            value = self.memo[key] = make()
        return value

    def truth(self, value: Value) -> bool | None:
        return conditions.truth(value, self.guard.facts)

    def assume(self, value: Value, outcome: bool, test: cst.BaseExpression | None) -> None:
        facts, tests = self.guard.facts, self.guard.tests
        if test is not None:
            tests = (*tests, Test(test, outcome, self.frame, dict(self.frame.variables)))
        self.guard = Guard(conditions.assuming(facts, value, outcome), tests)

    def current(self, value: Value) -> Value:
        """What a stored value is on this path, after any changes in place."""
        value = (value.storage or value).latest or value
        return conditions.narrowed(value, self.guard.facts) if type(value) is Choice else value

    def choice(self, condition: Value, then: Value, otherwise: Value) -> Value:
        if then is otherwise or _same_constant(then, otherwise):
            return then
        return self.record(Choice(condition, then, otherwise))

    def branches(self, condition: Value, test: Test | None, then: Value, otherwise: Value) -> Value:
        """A choice that the user wrote. `test` is the one that leads to `then`."""
        result = self.choice(condition, then, otherwise)
        if test and result.exposes and result is not then and isinstance(result, Choice):
            result.tests = (*self.guard.tests, test)
        return result

    def one_of(self, values: Sequence[Value]) -> Value:
        if not values:
            return self.unknown()
        result, *others = dict.fromkeys(values)
        for value in others[:_MOST_OPTIONS]:
            result = self.choice(self.unknown(), result, value)
        if len(others) > _MOST_OPTIONS:
            return self.choice(self.unknown(), result, self.unknown(*others[_MOST_OPTIONS:]))
        return result

    def guarded(self, facts: Facts, base: Facts, new: Value, old: Value) -> Value:
        """`new` where all of `facts` hold that go beyond `base`, and `old` elsewhere."""
        for fact, outcome in reversed(list(facts.items())):
            if fact not in base:
                new = self.choice(fact, new, old) if outcome else self.choice(fact, old, new)
        return new

    def join(self, outcomes: Sequence[tuple[Facts, Value]]) -> Value:
        """One value for several paths that leave the current one, the earliest first."""
        base = self.guard.facts
        result = outcomes[-1][1]
        for facts, value in reversed(outcomes[:-1]):
            if len(facts) > len(base):
                result = self.guarded(facts, base, value, result)
            else:
                result = self.one_of([value, result])
        return result

    def for_options(self, value: Value, action: Callable[[Value], Value]) -> Value:
        """Apply `action` to each thing that a choice can be, except None, which would raise."""
        if type(value) is not Choice or not value.structured:
            return action(value)
        guard, node = self.guard, self.node
        outcomes = []
        for option, facts in conditions.options(value, guard.facts).items():
            if not is_none(option):
                self.guard, self.node = Guard(facts, guard.tests), node
                opaque = isinstance(option, Choice)
                outcomes.append((facts, action(self.unknown(option) if opaque else option)))
        self.guard, self.node = guard, node
        return self.join(outcomes) if outcomes else self.unknown()

    def test_arms(self, value: Value, test: Callable[[Value], Value], depth: int = 0) -> Value:
        """Test each arm of a choice under the same conditions, so that the outcome narrows it."""
        if not isinstance(value, Choice) or depth > _DEEPEST_TEST:
            return test(value)
        arms = (self.test_arms(arm, test, depth + 1) for arm in value.inputs())
        return self.choice(value.condition, *arms)

    def overwrite(self, tensor: Value, result: Value) -> None:
        """Let every name of `tensor` see `result`, its state after a change in place."""
        if tensor.op == "getitem" and tensor.source and not tensor.source.structured:
            whole = tensor.source
            self.overwrite(whole, self.operation("setitem", whole, self.unknown(), result))
        root = result.storage = tensor.storage or tensor
        root.latest = self.guarded(self.guard.facts, root.guard.facts, result, root.latest or root)

    def sight(self, node: cst.CSTNode, value: Value, arguments: Arguments | None = None) -> None:
        if (trace := self.run.trace) is not None:
            time = len(self.run.values)
            trace.append(Sighting(node, value, self.frame, self.guard, time, arguments))

    def name(self, value: Value, name: str, node: cst.CSTNode) -> None:
        if self.run.trace is not None:
            self.sight(node, value)
        if not value.structured or value.op:
            value.bindings = (*value.bindings[:8], Binding(name, node, self.frame))

    def read(self, value: Value) -> Value:
        """Note that any attention weights in `value` are looked at here."""
        for call in value.exposes:
            call.reads.append(self._path_to(call, value))
        return value

    def _path_to(self, call: AttentionCall, holder: Value) -> Guard:
        """In `weights if wanted else None`, the weights are read only if they are wanted."""
        if not isinstance(holder, Choice) or not holder.tests:
            return self.guard
        in_then, in_otherwise = (call in arm.exposes for arm in holder.inputs())
        if in_then == in_otherwise:
            return self.guard
        *outer, test = holder.tests
        return Guard(self.guard.facts, (*outer, test._replace(outcome=in_then), *self.guard.tests))


def _same_constant(first: Value, second: Value) -> bool:
    return (
        isinstance(first, Const)
        and isinstance(second, Const)
        and type(first.value) is type(second.value)
        and first.value == second.value
    )
