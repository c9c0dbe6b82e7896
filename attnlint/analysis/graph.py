"""The value graph that the interpreter records and everything else reads.

Python's own structure (constants, containers, classes, instances) is known exactly where it can be.
A tensor is an opaque `Operation`: its axes and polarity are solved on the graph afterwards.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:
    import libcst as cst

    from attnlint.project.outline import Definition


_FIRST_OPERANDS = ("input", "x", "tensor", "src")
_VALUE = attrgetter("value")


# Millions of these are made, and a class with slots is quicker to make than a named tuple.
@dataclass(slots=True, unsafe_hash=True)
class Operand:
    value: Value
    node: cst.BaseExpression | None = None
    """The expression in the user's frame; None if the value came out of `*args` or a container."""

    @property
    def is_literal(self) -> bool:
        """Whether a constant is written right here, so that every caller gets the same."""
        return isinstance(self.value, Const) and self.value.node is self.node and not self.value.op


@dataclass(slots=True)
class Arguments:
    positional: Sequence[Operand] = ()
    keywords: Mapping[str, Operand] = field(default_factory=dict)
    more_positional: bool = False
    """An unknown `*args` follows, or, for `more_keywords`, an unknown `**kwargs`."""
    more_keywords: bool = False

    @classmethod
    def of(cls, *values: Value) -> Arguments:
        return cls(list(map(Operand, values)))

    def operands(self) -> list[Operand]:
        return [*self.positional, *self.keywords.values()]

    def operand(self, index: int | None, *names: str) -> Operand | None:
        if index is not None and index < len(self.positional):
            return self.positional[index]
        for name in names if self.keywords else ():
            if name in self.keywords:
                return self.keywords[name]
        return None

    def get(self, index: int | None, *names: str) -> Value | None:
        operand = self.operand(index, *names)
        return operand.value if operand else None

    def after(self, first: Operand) -> Arguments:
        positional = [first, *self.positional]
        return Arguments(positional, self.keywords, self.more_positional, self.more_keywords)

    def by_name(self, parameters: Sequence[str]) -> dict[str, Operand]:
        return dict(zip(parameters, self.positional, strict=False), **self.keywords)


class Test(NamedTuple):
    """A branch that was taken, as the user wrote it."""

    node: cst.BaseExpression
    outcome: bool
    frame: Frame
    variables: Mapping[str, Value]


@dataclass(slots=True)
class Guard:
    """What holds on one path through the code."""

    facts: Mapping[Value, bool] = field(default_factory=dict)
    tests: tuple[Test, ...] = ()


@dataclass(slots=True, unsafe_hash=True)
class Binding:
    """A name that a value went by: `node` is the parameter or the assignment's target."""

    name: str
    node: cst.CSTNode
    frame: Frame


class Value:
    """Values compare by identity. Most fields keep their class default, which makes them cheap."""

    op = ""
    arguments = Arguments()
    source: Value | None = None
    """The first operand: the receiver of a method, or the input of a function."""
    _inputs: Sequence[Value] = ()
    node: cst.CSTNode
    frame: Frame
    guard = Guard()
    users: Sequence[Value] = ()
    bindings: Sequence[Binding] = ()
    exposes: tuple[AttentionCall, ...] = ()
    """The MHA calls whose weights can be reached through this value."""
    structured = True
    """False where nothing is known of attributes and items, as for a tensor."""
    storage: Value | None = None
    """The tensor that this one changed in place. Its `latest` is what its names now hold."""
    latest: Value | None = None

    @property
    def from_constructor(self) -> bool:
        """Whether it is a setting or a weight. Imports and definitions belong to no frame."""
        return hasattr(self, "frame") and self.frame.constructing

    def derive(self, op: str, arguments: Arguments) -> None:
        """Say how the value was made."""
        self.op, self.arguments = op, arguments
        positional, keywords = arguments.positional, arguments.keywords
        inputs = self._inputs = list(map(_VALUE, positional))
        if keywords:
            inputs += map(_VALUE, keywords.values())
        self.source = inputs[0] if positional else arguments.get(None, *_FIRST_OPERANDS)

    def inputs(self) -> Sequence[Value]:
        return self._inputs

    def names(self) -> Iterator[str]:
        return (binding.name for binding in self.bindings)


class Const(Value):
    """A known constant. A folded one keeps its `op` and `arguments`."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self.structured = isinstance(value, str)


class Input(Value):
    """A parameter of a starting function, whose callers are not part of the run."""

    op = "input"
    structured = False

    def __init__(self, name: str, default: Value | None, annotation: str) -> None:
        self.name = name
        self.default = default
        self.annotation = annotation


class Operation(Value):
    """A result that is known only by how it was made.

    `op` is a tensor method or torch function (`x.mean()` and `torch.mean(x)` are both `mean`), an
    operator by its method's name, or one of:

    attr     the attribute `name` of the operand
    getitem  operand[index];  setitem  the operand after operand[index] = value
    item     one target of an unpacking, which has `count` targets if none is starred
    each     any element of the operand
    module   a call of the built-in torch module `callee`
    call     a call of `callee`, which was not followed
    output, weights   the two halves of MHA's pair
    collate  a DataLoader's batch of the operand
    run      an element of `[flag] * count`
    sizes    `*shape`, among the sizes of a new shape
    stored, discarded   the operand is put in an attribute; is a statement of its own
    forward_hook   a module, a hook on it, and the output that the hook was run on
    unknown  anything
    """

    structured = False
    name = ""
    count: int | None = None
    callee: Value | None = None
    in_place = False

    def __init__(self, op: str, arguments: Arguments) -> None:
        self.derive(op, arguments)

    def names(self) -> Iterator[str]:
        if self.name:
            yield self.name
        yield from super().names()


GRAPH_OPS = frozenset(
    {"attr", "getitem", "setitem", "item", "each", "module", "call", "output", "weights", "collate"}
    | {"sizes", "stored", "discarded", "forward_hook", "unknown", "input", "attention", "weight"}
    | {"choice", "items", "table", "instance", "slice", "text", "is_none", "repeats", "run"}
)
"""A method with one of these names, such as `loss.item()`, is recorded with a dot before it."""


class AttentionCall(Operation):
    """A call of MHA, whose value is the pair, or of a Layer or SDPA, whose value is a tensor."""

    outer: Frame | None = None
    """The `forward` of a subclass, if this is its call of `super().forward`."""
    delegates = False
    """The work is done by user code, in which the real calls are recorded."""
    variables: Mapping[str, Value] = {}

    def __init__(self, kind: str, module: Instance | None, arguments: Arguments) -> None:
        """`kind` is a key of `signatures.CALLS`."""
        super().__init__("attention", arguments)
        self.kind = kind
        self.module = module
        self.named: dict[str, Operand] = {}
        self.reads: list[Guard] = []
        """The paths on which the weights are, or may be, looked at."""

    def value_of(self, parameter: str) -> Value | None:
        return self.named[parameter].value if parameter in self.named else None


class Weight(Value):
    """A parameter of an MHA, such as `in_proj_weight` or `out_proj.weight`."""

    op = "weight"

    def __init__(self, module: Instance, name: str) -> None:
        self.module = module
        self.name = name


class Choice(Value):
    """`then if condition else otherwise`. `a or b` is `Choice(a, a, b)`."""

    op = "choice"
    tests: tuple[Test, ...] = ()
    """The branches that lead to `then`, where the user wrote the choice and it holds weights."""

    def __init__(self, condition: Value, then: Value, otherwise: Value) -> None:
        self.condition = condition
        self.then = then
        self.otherwise = otherwise
        self.structured = then.structured or otherwise.structured
        if then.exposes or otherwise.exposes:
            self.exposes = tuple(dict.fromkeys(then.exposes + otherwise.exposes))

    def inputs(self) -> list[Value]:
        return [self.then, self.otherwise]


class Items(Value):
    """A tuple or list. If it is not `complete`, the items are samples of what it holds."""

    op = "items"

    def __init__(self, operands: Sequence[Operand], complete: bool, kind: str = "tuple") -> None:
        self.operands = list(operands)
        self.complete = complete
        self.kind = kind

    def inputs(self) -> list[Value]:
        return list(map(_VALUE, self.operands))


class Table(Value):
    """A dict. `others` are values under keys that are not known."""

    op = "table"

    def __init__(self, entries: dict[Any, Value], others: list[Value]) -> None:
        self.entries = entries
        self.others = others

    def inputs(self) -> list[Value]:
        return [*self.entries.values(), *self.others]


class External(Value):
    """Something from outside the project, by its dotted name."""

    def __init__(self, name: str) -> None:
        self.name = name


class ProjectModule(Value):
    def __init__(self, path: Path) -> None:
        self.path = path


class Deferred(Value):
    """An import that is resolved when its name is first read."""

    def __init__(self, resolve: Callable[[], Value]) -> None:
        self.resolve = resolve


class Function(Value):
    """`syntax` is None for a whole definition, which is parsed when it is first called."""

    owner: Class | None = None

    def __init__(
        self,
        name: str,
        definition: Definition,
        syntax: cst.FunctionDef | cst.Lambda | None = None,
        closure: Frame | None = None,
    ) -> None:
        self.name = name
        self.definition = definition
        self.syntax = syntax
        self.closure = closure


class Partial(Value):
    """A bound method, or the result of `functools.partial`."""

    def __init__(self, function: Value, given: Arguments) -> None:
        self.function = function
        self.given = given


class Method(Value):
    """A method that Python or torch provides."""

    def __init__(self, receiver: Value, name: str) -> None:
        self.receiver = receiver
        self.name = name


class Super(Value):
    def __init__(self, receiver: Value, after: Class) -> None:
        self.receiver = receiver
        self.after = after


class Class(Value):
    def __init__(self, name: str, definition: Definition, nested: bool = False) -> None:
        """A `nested` class is written inside `definition`, and arrives with its namespace full."""
        self.name = name
        self.definition = definition
        self.nested = nested
        self.namespace: dict[str, Value | None] = {}
        self.bases: Sequence[Value] | None = None
        self.lineage: list[Value] | None = None


class Constructor(NamedTuple):
    """The call that set up a torch module: `nn.LSTM(...)`, or `super().__init__(...)`."""

    kind: str
    node: cst.CSTNode
    frame: Frame
    arguments: Arguments
    named: Mapping[str, Operand]


class Instance(Value):
    """An object. `kind` names the `torch.nn` class that it is or inherits from, if any."""

    op = "instance"
    constructor: Constructor | None = None
    """For a part of a Layer, such as `self_attn`, the Layer's own constructor."""
    contents: Items | Table | None = None
    """What a container module holds."""
    called = False
    pending: Callable[[], None] | None = None
    """Runs its `__init__`, if nothing has needed that yet."""

    def __init__(self, cls: Class | None, kind: str) -> None:
        self.cls = cls
        self.kind = kind
        self.attributes: dict[str, Value] = {}


@dataclass(eq=False, slots=True)
class Frame:
    """One execution of a function, or of a statement at the top of a file."""

    definition: Definition
    variables: dict[str, Value] = field(default_factory=dict)
    function: Function | None = None
    enclosing: Frame | None = None
    caller: Frame | None = None
    call: cst.CSTNode | None = None
    """The call in `caller`; None for a start."""
    arguments: Arguments = field(default_factory=Arguments)
    receiver: Value | None = None
    depth: int = 0
    side_depth: int = 0
    """How many calls away from the code that leads to attention."""
    constructing: bool = False
    """Inside an `__init__`: values made here are settings and weights, never data."""
    result: Value | None = None
    returns: list[tuple[Guard, Operand]] = field(default_factory=list)
    skipped: list[cst.CSTNode] = field(default_factory=list)
    """Syntax that this execution did not run."""
    loop_exits: list[tuple[Guard, dict[str, Value]]] = field(default_factory=list)
    shared_names: tuple[str, ...] = ()
    """Names declared `global` or `nonlocal`."""

    def stack(self) -> Iterator[Frame]:
        frame: Frame | None = self
        while frame:
            yield frame
            frame = frame.caller


class Comment(NamedTuple):
    """A comment, with the variables that it names and the value of the statement that it ends."""

    text: str
    statement: cst.CSTNode
    frame: Frame
    subjects: Mapping[str, Value]
    result: Value | None
    position: Literal["above", "trailing"]


class Sighting(NamedTuple):
    """An expression was evaluated, a name was bound, or, with `arguments`, `value` was called."""

    node: cst.CSTNode
    value: Value
    frame: Frame
    guard: Guard
    time: int
    """How many values the run had by then."""
    arguments: Arguments | None = None


@dataclass(eq=False)
class Run:
    """All that one starting definition was seen to do. `values` is in the order of execution."""

    start: Definition
    through: frozenset[Definition] = frozenset()
    """Further top-level definitions that were followed whatever their size."""
    values: list[Value] = field(default_factory=list)
    calls: list[AttentionCall] = field(default_factory=list)
    instances: list[Instance] = field(default_factory=list)
    frames: list[Frame] = field(default_factory=list)
    comments: list[Comment] = field(default_factory=list)
    carried: list[tuple[Value, Value]] = field(default_factory=list)
    """A variable's values before and after a pass through a loop."""
    truncated: bool = False
    """A budget ran out, so some calls were not followed."""
    trace: list[Sighting] | None = None
    """Ties the values to all the syntax that held them. Only the migration asks for it."""

    def release(self) -> None:
        """Cut the graph's cycles, which frees it ten times faster than the collector would.

        A frame keeps its definition, so that a `Reason` outlives the run.
        """
        for value in (*self.values, *self.instances):
            vars(value).clear()
        for frame in self.frames:
            frame.variables, frame.returns, frame.loop_exits = {}, [], []
            frame.function = frame.result = None
        vars(self).clear()
