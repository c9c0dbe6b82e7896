"""Folding statements. Unlike a run, this takes every branch and closes every loop."""

from collections import defaultdict
from collections.abc import Sequence

import libcst as cst

from attnlint.analysis.descriptions import axis_names
from attnlint.analysis.graph import Input
from attnlint.analysis.signatures import MHA
from attnlint.migrate.flow import tensors
from attnlint.migrate.flow.buffers import filled_name
from attnlint.migrate.flow.expressions import Expressions, Variables
from attnlint.migrate.flow.ranks import ANY, Rank
from attnlint.migrate.flow.scope import (
    Folding,
    Signature,
    listed_out,
    literal,
    paired,
    subexpressions,
)
from attnlint.migrate.flow.slots import Adapter, Port, Wall
from attnlint.migrate.flow.steps import Listed, Pointwise
from attnlint.migrate.flow.variables import (
    RANK_TEST,
    assigned_in,
    frozen_names,
    named_parameters,
    none_if,
)
from attnlint.migrate.spots import Spot, qualified_name
from attnlint.migrate.text import indent_of
from attnlint.project.outline import Definition
from attnlint.project.syntax import children, walk

_ARITHMETIC = (cst.AddAssign, cst.SubtractAssign, cst.MultiplyAssign, cst.DivideAssign)


def signature_of(folding: Folding, spot: Spot, why_fixed: str | None) -> Signature:
    (definition, function), flow = spot, folding.flow
    assert isinstance(function, cst.FunctionDef | cst.Lambda)
    if not definition.words.isdisjoint({"yield", "async"}):
        why_fixed = why_fixed or "is a generator or a coroutine"
    ports = {p.name.value: Port(flow, Spot(definition, p)) for p in named_parameters(function)}
    result = Port(flow, Spot.header(definition))
    for port in (*ports.values(), result):
        port.is_signature = not why_fixed
    ordered = [p.name.value for p in (*function.params.posonly_params, *function.params.params)]
    return Signature(definition, why_fixed, ports, ordered, result)


def fix_signature(folding: Folding, signature: Signature, wall: Wall) -> None:
    """Give a function a caller that passes and expects the old order."""
    for port in signature.parameters.values():
        port.receive(folding.flow.opaque(wall, _documented_rank(folding, port.spot.node)))
    Port(folding.flow, wall.spot).receive(signature.result, bearing="shared").slot().release(wall)


def _documented_rank(folding: Folding, parameter: cst.CSTNode) -> Rank:
    visits = [seen for seen in folding.survey.values(parameter) if isinstance(seen.value, Input)]
    counts = {
        len(axis_names(text) or ())
        for seen in visits
        for text, reason in seen.facts.descriptions.of(seen.value)
        if reason.node is parameter
    }
    count = counts.pop() if len(counts) == 1 else 0
    return Rank(count, count) if count else ANY


def fold(folding: Folding, definition: Definition) -> None:
    body = _Body(folding, definition)
    body.tests_rank = bool(RANK_TEST.search(definition.code))
    if signature := folding.signatures.get(definition):
        assert isinstance(definition.node, cst.FunctionDef)
        body.function(definition.node, signature)
    else:  # a script's variables are global
        body.frozen = definition.words
        body.block(definition.node)


class _Body(Expressions):
    def __init__(self, folding: Folding, definition: Definition) -> None:
        super().__init__(folding, definition)
        self.signature: Signature | None = None
        self._exits: list[Variables] = []
        self._locals: set[str] = set()
        self._captured: dict[str, list[Port]] = defaultdict(list)
        """A variable as each closure sees it, which may be called after any later assignment."""
        self._nothing = Port(self.flow, Spot.header(definition))

    def function(self, node: cst.FunctionDef | cst.Lambda, signature: Signature | None) -> None:
        self.signature = signature
        own = {parameter.name.value for parameter in named_parameters(node)}
        self.frozen = {*self.frozen} - own | frozen_names(node, self.folding.closures)
        self._locals = own | assigned_in(node.body) | self.variables.keys()
        first = _first_statement(node)
        for parameter in named_parameters(node):
            name, spot = parameter.name.value, self.spot(parameter.name)
            given = signature.parameters[name] if signature else self.flow.opaque(Wall(spot))
            can_adapt = first and self.proofs.is_surely_tensor(parameter)
            adapter = Adapter("parameter", spot, first, self.repeats(parameter))
            self._set(parameter.name, given, adapter if can_adapt else None)
        if signature and signature.why_fixed:
            message = f"`{qualified_name(self.definition)}` {signature.why_fixed}"
            fix_signature(self.folding, signature, Wall(Spot.header(self.definition), message))
        if isinstance(node, cst.Lambda) and signature:
            signature.result.receive(self.passed(node.body))
        elif isinstance(node, cst.Lambda):
            self.keep(node.body, Wall(self.spot(node), "a lambda returns it"))
        else:
            self.block(node.body)

    def nested(self, function: cst.Lambda | cst.FunctionDef) -> None:
        inner = _Body(self.folding, self.definition)
        inner.tests_rank = self.tests_rank
        if signature := self.folding.closures.get(function):
            inner.frozen = self.frozen
            for name in sorted(self._locals):
                captured = inner.variables[name] = Port(self.flow, self.spot(function))
                self._captured[name].append(captured)
                if name in self.variables:
                    captured.spot = self.variables[name].spot
                    captured.receive(self.variables[name], bearing="none")
        inner.function(function, signature)

    def _set(self, name: cst.Name, value: Port, adapter: Adapter | None = None) -> None:
        variable = Port(self.flow, self.spot(name)).receive(value, adapter)
        variable.path, variable.appended = self.path, value.appended
        self.variables[name.value] = variable
        for captured in self._captured[name.value]:
            captured.receive(variable, bearing="none")
        if name.value in self.frozen or self.proofs.is_written(name):
            self.freeze(variable)

    def bind(self, target: cst.BaseExpression, value: Port) -> None:
        if isinstance(target, cst.Name):
            self._set(target, value)
            return
        self._release(value, Wall(self.spot(target), "it is stored in `{code}`"))
        if isinstance(target, cst.Tuple | cst.List):
            for element in target.elements:
                self.bind(element.value, self.flow.opaque(Wall(self.spot(target))))
        else:
            self.keep_rest(target, [])

    def block(self, node: cst.CSTNode) -> bool:
        """Fold a statement or a suite. False if control never comes out of its end."""
        match node:
            case cst.Assign() | cst.AnnAssign():
                self._assignment(node)
            case cst.AugAssign():
                self._augmented(node)
            case cst.Return():
                return self._return(node)
            case cst.If():
                return self._branch(node)
            case cst.For() | cst.While():
                self._loop(node)
            case cst.Break() | cst.Continue():
                self._exits.append(dict(self.variables))
                return False
            case cst.FunctionDef():
                self.nested(node)
            case cst.Raise():
                return False  # what it reads goes into a message
            case cst.Assert() | cst.Expr():
                self.port(node.test if isinstance(node, cst.Assert) else node.value)
            case cst.Del() | cst.Import() | cst.ImportFrom():
                pass
            case cst.WithItem(asname=cst.AsName(name=target)):
                self.keep(node.item, Wall(self.spot(node.item)))
                self.bind(target, self.flow.opaque(Wall(self.spot(target))))
            case cst.BaseExpression():
                self.keep(node, Wall(self.spot(node)))
            case _:
                return self._parts(node)
        return True

    def _parts(self, node: cst.CSTNode) -> bool:
        is_sequence = isinstance(node, cst.BaseSuite | cst.SimpleStatementLine | cst.Else)
        outer = self.path
        self.path = outer if is_sequence or isinstance(node, cst.With) else (*outer, node)
        ends = [self.block(child) for child in children(node)]
        self.path = self.path if is_sequence else self._after(node, outer)
        return all(ends) or not is_sequence

    def _after(self, node: cst.CSTNode, path: tuple[cst.CSTNode, ...]) -> tuple[cst.CSTNode, ...]:
        leaves = any(isinstance(part, cst.Return | cst.Continue | cst.Break) for part in walk(node))
        return (*path, node) if leaves else path

    def _assignment(self, node: cst.Assign | cst.AnnAssign) -> None:
        if node.value is None:
            return
        targets = (
            [t.target for t in node.targets] if isinstance(node, cst.Assign) else [node.target]
        )
        if len(targets) == 1 and self._unpack_shape(targets[0], node.value):
            return
        if filled_name(node) and self._store(targets[0], node.value):
            return
        value = self._assigned(node.value)
        self.folding.assigned.append((self.spot(node), value))
        if len(targets) == 1 and (pairs := paired(targets[0], node.value)):
            for target, part in [(target, self._assigned(part)) for target, part in pairs]:
                self.bind(target, part)
            return
        for target in targets:
            if isinstance(target, cst.Tuple | cst.List) and self.is_collection(node.value):
                self._unpack(node, target, value, is_alone=len(targets) == 1)
            else:
                self.bind(target, value)

    def _store(self, target: cst.BaseExpression, value: cst.BaseExpression) -> bool:
        """An assignment to an item of a new list, or to a part of a tensor."""
        assert isinstance(target, cst.Subscript)
        if (element := self.port(target.value).appended) is None:
            return tensors.fill(self, target, value)
        if isinstance(target.slice[0].slice, cst.Slice):
            return False
        self.keep_rest(target, [target.value])
        element.receive(self.passed(value), bearing="none")
        return True

    def _assigned(self, node: cst.BaseExpression) -> Port:
        value = self.passed(node)
        value.appended = self.port(node).appended
        return value

    def _unpack(
        self, statement: cst.CSTNode, target: cst.Tuple | cst.List, value: Port, is_alone: bool
    ) -> None:
        spot, is_counted = self.spot(statement), True
        for index, element in enumerate(target.elements):
            name, is_starred = element.value, isinstance(element, cst.StarredElement)
            is_counted &= not is_starred
            if not is_counted:
                if getattr(name, "value", None) != "_" or not is_starred:
                    value.slot()
                self.bind(name, self.flow.opaque(Wall(spot)))
            elif isinstance(name, cst.Name) and is_alone and indent_of(spot) is not None:
                adapter = Adapter("target", self.spot(name), statement, self.repeats(name))
                can_adapt = self.proofs.is_surely_tensor(name)
                self._set(name, self.flow.tensor(value.slot(index)), adapter if can_adapt else None)
            else:
                self.bind(name, self.flow.tensor(value.slot(index)))

    def _unpack_shape(self, target: cst.BaseExpression, value: cst.BaseExpression) -> bool:
        """`a, b, c = x.shape`, or `a, b = x.shape[:2]`."""
        if not (names := listed_out(target)):
            return False
        count, shape = len(names), value
        if isinstance(value, cst.Subscript) and len(value.slice) == 1:
            span = value.slice[0].slice
            if isinstance(span, cst.Slice) and not span.step and not literal(span.lower):
                is_leading = span.lower is None or literal(span.lower) == 0
                shape = value.value if is_leading and literal(span.upper) == count else value
        if (owner := tensors.shape_owner(shape)) is None:
            return False
        operand = self.operand(owner)
        operand.bound = Rank(count, count) if shape is value else Rank(count)
        self.flow.steps.append(Listed(self.spot(target), [operand], names, shape is value))
        for name in names:
            self.bind(name, self.flow.opaque(Wall(self.spot(name)), Rank(0, 0)))
        return True

    def _augmented(self, node: cst.AugAssign) -> None:
        target, spot = node.target, self.spot(node)
        if not isinstance(target, cst.Name):
            for part in (*subexpressions(target), node.value):
                self.keep(part, Wall(spot))
            return
        if self._grows_tuple(node):
            self._set(target, self.joined(node, target, node.value))
            return
        changed = Port(self.flow, self.spot(target)).receive(self.port(target)).slot()
        operands = [changed, self.operand(node.value, is_tensor=False)]
        result = self.flow.slot(spot)
        result.formula = self.result(target, *operands).formula
        result.strides_from = [changed]
        alike = self.proofs.are_alike(node.value, [target])
        self.flow.steps.append(Pointwise(spot, [*operands, result], alike, is_direct=True))
        if not isinstance(node.operator, _ARITHMETIC):
            result.pin(Wall(spot))
            operands[1].pin(Wall(spot))
        self._set(target, self.flow.tensor(result))

    def _grows_tuple(self, node: cst.AugAssign) -> bool:
        """Unlike a list, a tuple does not change under its other names."""
        kinds = {getattr(value, "kind", "") for value in self.survey.options(node.target)}
        is_added = isinstance(node.operator, cst.AddAssign) and isinstance(node.value, cst.Tuple)
        return is_added and kinds == {"tuple"}

    def _return(self, node: cst.Return) -> bool:
        if node.value is None:
            return False
        value, spot = self.passed(node.value), self.spot(node)
        self.folding.assigned.append((spot, value))
        if self._is_adaptable_pair(node.value) and indent_of(spot) is not None:
            output = self.flow.slot(spot)
            adapter = Adapter("pair", self.spot(node.value), node, self.repeats(node.value))
            self.flow.link(self.port(node.value).slot(0), output, adapter)
            value = self.flow.tuple_of(
                spot, [self.flow.tensor(output), self.flow.opaque(Wall(spot))]
            )
        if self.signature:
            self.signature.result.receive(value)
        else:
            self._release(value, Wall(spot, "an inner function returns it"))
        return False

    def _release(self, value: Port, wall: Wall) -> None:
        Port(self.flow, wall.spot).receive(value).slot().release(wall)

    def _is_adaptable_pair(self, node: cst.BaseExpression) -> bool:
        values = self.survey.options(node)
        return bool(values) and all(
            getattr(value, "kind", "") == MHA and value.exposes for value in values
        )

    def _branch(self, node: cst.If) -> bool:
        self.keep(node.test, Wall(self.spot(node.test)), escapes=False)
        before, path, ends = self.variables, self.path, []
        for arm, outcome in ((node.body, True), (node.orelse, False)):
            self.variables, self.path = dict(before), (*path, arm or node)
            absent = none_if(node.test, outcome) & before.keys()
            if arm is None or self.block(arm):
                # What is None has no axes to agree on.
                unset = {name for name in absent if self.variables[name] is before[name]}
                nothing = dict.fromkeys(unset, self._nothing)
                ends.append(self.variables | nothing)
        self.path = self._after(node, path)
        self.variables = self._merged(ends, before)
        return bool(ends)

    def _merged(self, ends: Sequence[Variables], before: Variables) -> Variables:
        merged: Variables = {}
        for name in dict.fromkeys(name for end in ends for name in end):
            ports = list(dict.fromkeys(end[name] for end in ends if name in end))
            ports = [port for port in ports if port is not self._nothing] or ports
            if ports == [before.get(name)]:
                merged[name] = ports[0]
                continue
            joined = merged[name] = Port(self.flow, Spot(self.definition, ports[0].spot.node))
            joined.path = self.path
            for port in ports:
                is_older = port is before.get(name)  # the other branch replaces it
                joined.receive(port, bearing=self.conditional_bearing() if is_older else "certain")
        return merged

    def _loop(self, node: cst.For | cst.While) -> None:
        items = self.loop_variables(node.target, node.iter) if isinstance(node, cst.For) else []
        heads: Variables = {}
        for name in sorted(assigned_in(node)):
            head = heads[name] = Port(self.flow, self.spot(node))
            head.path = self.path
            if name in self.variables:
                head.spot = self.variables[name].spot
                head.receive(self.variables[name])
        before = self.variables = {**self.variables, **heads}
        outer_exits, self._exits, path = self._exits, [], self.path
        self.variables = dict(before)
        for target, item in items:
            self.bind(target, item)
        if isinstance(node, cst.While):
            self.keep(node.test, Wall(self.spot(node.test)))
        if self.block(node.body):
            self._exits.append(self.variables)
        for name, head in heads.items():
            for port in dict.fromkeys(end[name] for end in self._exits if name in end):
                if port is not head:
                    head.receive(port)
        self._exits, self.variables = outer_exits, dict(before)
        has_return = any(isinstance(part, cst.Return) for part in walk(node))
        self.path = (*path, node) if has_return else path
        if node.orelse:
            skipping = dict(self.variables)
            ends = [self.variables] if self.block(node.orelse) else []
            self.variables = self._merged([*ends, skipping], skipping)


def _first_statement(function: cst.FunctionDef | cst.Lambda) -> cst.CSTNode | None:
    """The statement after the docstring, if another can be put before it."""
    if not isinstance(function.body, cst.IndentedBlock):
        return None
    first, *rest = function.body.body
    opening = first.body[0] if isinstance(first, cst.SimpleStatementLine) else None
    is_docstring = isinstance(opening, cst.Expr) and isinstance(opening.value, cst.BaseString)
    statement = next(iter(rest), None) if is_docstring else first
    return None if getattr(statement, "decorators", None) else statement
