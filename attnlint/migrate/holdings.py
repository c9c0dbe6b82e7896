"""Where attention modules and the project's own objects are kept, and where they get away."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import libcst as cst

from attnlint.analysis.facts import Facts
from attnlint.analysis.graph import (
    AttentionCall,
    Class,
    External,
    Function,
    Instance,
    Method,
    Operation,
    Partial,
    Run,
    Value,
)
from attnlint.analysis.signatures import ATTENTION_MODULES, RECURRENT
from attnlint.migrate.spots import Spot
from attnlint.migrate.survey import Survey
from attnlint.project.outline import Definition

Subject = cst.CSTNode | Definition
"""A torch module, by the call of its constructor, or the instances of a class of the project."""

FLAGGED = (*ATTENTION_MODULES, *RECURRENT)
_HARMLESS = frozenset(
    {"is_none", "not", "text", "discarded", "eq", "ne", "is", "in", "isinstance"}
    | {f"builtins.{name}" for name in ("len", "print", "repr", "str", "id", "hasattr", "type")}
)
_REACHES_INSIDE = re.compile(
    r"forward\w*_hook|backward\w*_hook|(?:sa|mha)_block$|^_modules$|submodule|__dict"
)
_POSITIONWISE_PARTS = re.compile(r"(?:linear|norm|dropout)\d?|activation")
REPLACES_PART = "`{code}` replaces a part of a torch module"
_HANDED_ON = "it is handed to `{code}`, which is not followed"
_STACK_PARTS = ("self_attn", "multihead_attn", "layers", "encoder", "decoder")


class Leak(NamedTuple):
    spot: Spot
    message: str


def lineage_of(instance: Instance) -> list[Class]:
    cls = instance.cls
    return [c for c in (cls.lineage or [cls] if cls else ()) if isinstance(c, Class)]


class Holdings:
    """`update` takes in the runs that the survey has gained."""

    def __init__(self, survey: Survey) -> None:
        self.survey = survey
        self.attributes: dict[Subject, dict[tuple[Definition, str], None]] = defaultdict(dict)
        """The classes that keep a subject, each with the attribute's name."""
        self.variables: dict[Subject, dict[tuple[Definition, str], None]] = defaultdict(dict)
        self.returned_by: dict[Subject, dict[Definition, None]] = defaultdict(dict)
        self.leaks: dict[Subject, list[Leak]] = defaultdict(list)
        self.replacements: dict[Subject, list[Operation]] = defaultdict(list)
        """Where a norm, a Linear, a dropout or the activation of a torch layer is set anew."""
        self.foreign_bases: set[Definition] = set()
        """Classes with a base from a framework, which may call their methods."""
        self.loose_closures: set[cst.CSTNode] = set()
        """Inner functions and lambdas that are stored, returned or handed to unknown code."""
        self._wrapped: set[Subject] = set()
        """Torch modules of a subclass with its own `forward`, which is all that strangers call."""
        self._held: dict[Value, frozenset[Subject]] = {}
        self._read = 0

    def update(self) -> None:
        for facts in self.survey.runs[self._read :]:
            self._take_in(facts)
        self._read = len(self.survey.runs)

    def held(self, value: Value) -> frozenset[Subject]:
        """The subjects that get called if `value`, or something taken out of it, is called."""
        if not value.structured or isinstance(value, AttentionCall):
            return frozenset()
        if value not in self._held:
            self._held[value] = frozenset()  # a list may hold itself
            own, parts = self._own_and_parts(value)
            self._held[value] = frozenset(own).union(*map(self.held, parts))
        return self._held[value]

    def _own_and_parts(self, value: Value) -> tuple[list[Subject], Sequence[Value]]:
        if isinstance(value, Method):
            return [], [value.receiver]
        if isinstance(value, Partial):
            return [], [operand.value for operand in value.given.operands()]
        if not isinstance(value, Instance):
            return [], value.inputs() if value.op in ("choice", "items", "table") else []
        own: list[Subject] = [cls.definition for cls in lineage_of(value) if not cls.nested]
        parts: list[Value] = [value.contents] if value.contents else []
        if value.kind in FLAGGED and value.constructor:
            own.append(value.constructor.node)
            parts += [value.attributes[name] for name in _STACK_PARTS if name in value.attributes]
        return own, parts

    def _take_in(self, facts: Facts) -> None:
        run = facts.run
        self.loose_closures.update(_loose_closures(run))
        for instance in run.instances:
            self._note_attributes(instance)
        for value in run.values:
            if isinstance(value, Operation) and value.op not in _HARMLESS:
                self._note_leaks(value)
        for frame in run.frames:
            if frame.function and frame.result and not frame.function.syntax:
                for subject in self.held(frame.result) - self._wrapped:
                    self.returned_by[subject][frame.definition] = None
        for node, value, frame, _, _, arguments in run.trace or ():
            name = node.name if isinstance(node, cst.Param) else node
            if arguments is None and isinstance(name, cst.Name) and value is not frame.receiver:
                for subject in self.held(value):
                    self.variables[subject][frame.definition, name.value] = None

    def _note_attributes(self, instance: Instance) -> None:
        classes = lineage_of(instance)
        members = (member.name for cls in classes for member in cls.definition.members)
        if instance.constructor and instance.kind in FLAGGED and "forward" in members:
            self._wrapped.add(instance.constructor.node)
        bases = instance.cls.lineage or () if instance.cls else ()
        names = [getattr(base, "name", "") for base in bases if not isinstance(base, Class)]
        if not all(name.startswith(("torch.nn.", "abc.", "builtins.")) for name in names):
            self.foreign_bases.update(cls.definition for cls in classes)
        for name, value in instance.attributes.items() if classes else ():
            for subject in self.held(value):
                if not name.isidentifier():
                    leak = Leak(Spot.of(instance), "it is stored under a computed name")
                    self.leaks[subject].append(leak)
                for cls in classes if name.isidentifier() else ():
                    self.attributes[subject][cls.definition, name] = None

    def _note_leaks(self, user: Operation) -> None:
        for position, operand in enumerate(user.inputs()):
            if (subjects := self.held(operand)) and (message := _leak(user, position)):
                for subject in subjects - self._wrapped if message == _HANDED_ON else subjects:
                    if message == REPLACES_PART and _POSITIONWISE_PARTS.fullmatch(user.name):
                        self.replacements[subject].append(user)
                    else:
                        self.leaks[subject].append(Leak(Spot.of(user), message))


def _loose_closures(run: Run) -> Iterator[cst.CSTNode]:
    loose = [value for value in run.values if isinstance(value, Function) and value.users]
    loose += (frame.result for frame in run.frames if isinstance(frame.result, Function))
    for _, callee, _, _, _, arguments in run.trace or ():
        is_checkpoint = isinstance(callee, External) and callee.name.endswith(".checkpoint")
        is_followed = isinstance(callee, Function | Partial | Instance) or is_checkpoint
        given = (operand.value for operand in arguments.operands()) if arguments else ()
        loose += () if is_followed else (value for value in given if isinstance(value, Function))
    return (function.syntax for function in loose if function.syntax)


def _leak(user: Operation, position: int) -> str | None:
    """How an operation may call its operand, or change what calling it does."""
    if user.op == "attr":
        return "`{code}` reaches inside it" if _REACHES_INSIDE.search(user.name) else None
    if user.op == "forward_hook":
        return "`{code}` sees its inputs and outputs"
    if user.op != "stored":
        return _HANDED_ON
    owner = user.arguments.get(1)
    if isinstance(owner, Instance) and owner.kind in ATTENTION_MODULES:
        # A subclass's own runs see a half that it replaces, as when `decoder` becomes a Linear.
        is_own_half = user.name in ("encoder", "decoder") and user.frame.receiver is owner
        is_part = _POSITIONWISE_PARTS.fullmatch(user.name) or user.name in (
            "forward",
            *_STACK_PARTS,
        )
        if is_part and not (is_own_half and user.frame.constructing):
            return REPLACES_PART
    if position or (isinstance(owner, Instance) and owner.cls):
        return None
    return "it is stored in `{code}`, whose readers are not known"
