"""Evaluating expressions."""

from collections.abc import Callable, Sequence
from typing import Any

import libcst as cst

from attnlint.analysis.conditions import integer
from attnlint.analysis.graph import (
    Arguments,
    Choice,
    Frame,
    Function,
    Items,
    Operand,
    Table,
    Test,
    Value,
)
from attnlint.analysis.interpreter import containers
from attnlint.analysis.interpreter.attributes import attribute
from attnlint.analysis.interpreter.calls import call_method
from attnlint.analysis.interpreter.machine import Machine
from attnlint.analysis.interpreter.namespaces import (
    BUILTINS,
    global_value,
    imported_by_class_header,
    resolved,
)
from attnlint.analysis.interpreter.operators import apply_operator, negate, test_is_none

OPERATORS = {
    "Add": "add",
    "Subtract": "sub",
    "Multiply": "mul",
    "Divide": "div",
    "FloorDivide": "floordiv",
    "Modulo": "mod",
    "Power": "pow",
    "MatrixMultiply": "matmul",
    "BitAnd": "and",
    "BitOr": "or",
    "BitXor": "xor",
    "BitInvert": "invert",
    "Minus": "neg",
    "Equal": "eq",
    "NotEqual": "ne",
    "LessThan": "lt",
    "LessThanEqual": "le",
    "GreaterThan": "gt",
    "GreaterThanEqual": "ge",
    "In": "in",
    "NotIn": "in",
    "Is": "is",
    "IsNot": "is",
}
_LOOK_UPS = frozenset({"get", "get_interface"})
_KEYWORDS = {"None": None, "True": True, "False": False}


def evaluate(m: Machine, node: cst.BaseExpression, reads: bool = True) -> Value:
    """`reads` is false where merely holding attention weights does not count as looking at them."""
    outer, m.node = m.node, node
    value = _EVALUATORS.get(type(node), _unsupported)(m, node)
    if m.run.trace is not None:
        m.sight(node, value)
    m.node = outer
    return m.read(value) if value.exposes and reads else value


def _operand(m: Machine, node: cst.BaseExpression) -> Operand:
    return Operand(evaluate(m, node), node)


def _unsupported(m: Machine, node: cst.BaseExpression) -> Value:
    m.frame.skipped.append(node)
    return m.unknown()


def _name(m: Machine, node: cst.Name) -> Value:
    name = node.value
    frame: Frame | None = m.frame
    while frame:
        if found := frame.variables.get(name):
            return m.current(resolved(found))
        frame = frame.enclosing
    if name in _KEYWORDS:
        return m.const(_KEYWORDS[name])
    definition = m.frame.definition
    if definition.kind == "class" and definition.name == name:
        return imported_by_class_header(m, definition, name) or m.unknown()
    if found := global_value(m, definition.outline, name):
        return m.current(found)
    if name in BUILTINS:
        return m.external(f"builtins.{name}")
    value = m.once((definition.outline, name, "undefined"), m.unknown)
    m.name(value, name, node)
    return value


def _formatted(m: Machine, node: cst.FormattedString | cst.ConcatenatedString) -> Value:
    if isinstance(node, cst.ConcatenatedString):
        return m.unknown(m.evaluate(node.left), m.evaluate(node.right))
    fields = (part for part in node.parts if isinstance(part, cst.FormattedStringExpression))
    return m.operation("text", *(m.evaluate(field.expression) for field in fields))


def _call(m: Machine, node: cst.Call) -> Value:
    callee = node.func
    if type(callee) is cst.Attribute:
        receiver = evaluate(m, callee.value)
        name, arguments = callee.attr.value, _arguments(m, node.args)
        result = call_method(m, receiver, callee.value, name, arguments)
        return _or_default(m, result, arguments) if name in _LOOK_UPS else result
    return m.call(evaluate(m, callee), _arguments(m, node.args))


def _or_default(m: Machine, found: Value, arguments: Arguments) -> Value:
    """`kernels.get(name, eager_attention)` may give that function, whatever `kernels` holds."""
    default = arguments.get(1, "default")
    is_open = isinstance(default, Function) and not found.structured
    return m.one_of([default, found]) if default and is_open else found


def _arguments(m: Machine, nodes: Sequence[cst.Arg]) -> Arguments:
    positional: list[Operand] = []
    keywords: dict[str, Operand] = {}
    more_positional = more_keywords = False
    for node in nodes:
        operand = _operand(m, node.value)
        if node.keyword:
            keywords[node.keyword.value] = operand
        elif node.star == "**":
            table = operand.value
            more_keywords |= not isinstance(table, Table) or bool(table.others)
            if isinstance(table, Table):
                keywords.update({str(k): Operand(m.current(v)) for k, v in table.entries.items()})
        elif node.star:
            found, complete = containers.spliced(m, operand.value)
            # Samples may stand for the modules of `Sequential(*layers)`, but not for arguments.
            if not more_positional and (complete or all(item.structured for item in found)):
                positional += map(Operand, found)
            more_positional |= not complete
        elif not more_positional or operand.value.structured:
            positional.append(operand)
    return Arguments(positional, keywords, more_positional, more_keywords)


def index_of(m: Machine, node: cst.Subscript) -> Operand:
    parts = []
    for element in node.slice:
        part = element.slice
        if type(part) is cst.Index:
            parts.append(Operand(m.unknown(), None) if part.star else _operand(m, part.value))
        elif type(part) is cst.Slice:
            bounds = (part.lower, part.upper, part.step)
            values = [m.evaluate(bound) if bound else m.const(None) for bound in bounds]
            parts.append(Operand(m.operation("slice", *values)))
    return parts[0] if len(parts) == 1 else Operand(m.record(Items(parts, complete=True)))


def _subscript(m: Machine, node: cst.Subscript) -> Value:
    container = Operand(evaluate(m, node.value, reads=False), node.value)
    index = index_of(m, node)
    if integer(index.value) is None and index.value.op != "slice":
        m.read(container.value)
    return containers.subscript(m, container, index)


def _binary(m: Machine, node: cst.BinaryOperation) -> Value:
    op = OPERATORS.get(type(node.operator).__name__, "unknown")
    return apply_operator(m, op, [_operand(m, node.left), _operand(m, node.right)])


def _unary(m: Machine, node: cst.UnaryOperation) -> Value:
    operand = _operand(m, node.expression)
    if type(node.operator) is cst.Not:
        return negate(m, operand)
    op = OPERATORS.get(type(node.operator).__name__)
    return apply_operator(m, op, [operand]) if op else operand.value


def _comparison(m: Machine, node: cst.Comparison) -> Value:
    left = _operand(m, node.left)
    others = [_operand(m, target.comparator) for target in node.comparisons]
    if len(others) > 1:
        return m.unknown(left.value, *(other.value for other in others))
    written = type(node.comparisons[0].operator).__name__
    op, right, negated = OPERATORS[written], others[0], written in ("IsNot", "NotIn")
    other = getattr(right.value, "value", 0)
    if op == "ne" and (other is None or isinstance(other, str)):
        op, negated = "eq", True
    if op in ("is", "eq") and other is None:
        result = test_is_none(m, left.value)
    else:
        result = apply_operator(m, op, [left, right])
    return negate(m, Operand(result)) if negated else result


def _under(
    m: Machine, test: Value, syntax: cst.BaseExpression, outcome: bool, node: cst.BaseExpression
) -> Value | None:
    """Evaluate `node` as if the test had this outcome. None if it cannot have."""
    if m.truth(test) is (not outcome):
        m.frame.skipped.append(node)
        return None
    guard = m.guard
    m.assume(test, outcome, syntax)
    value = m.evaluate(node)
    m.guard = guard
    return value


def _boolean(m: Machine, node: cst.BooleanOperation) -> Value:
    left, is_and = m.evaluate(node.left), isinstance(node.operator, cst.And)
    decided = m.truth(left) is not None
    right = _under(m, left, node.left, is_and, node.right)
    if right is None or decided:
        return right or left
    return m.record(Choice(left, right, left) if is_and else Choice(left, left, right))


def _conditional(m: Machine, node: cst.IfExp) -> Value:
    test = m.evaluate(node.test)
    then = _under(m, test, node.test, True, node.body)
    otherwise = _under(m, test, node.test, False, node.orelse)
    if not (then and otherwise):
        return then or otherwise or test
    has_weights = then.exposes or otherwise.exposes
    written = Test(node.test, True, m.frame, dict(m.frame.variables)) if has_weights else None
    return m.branches(test, written, then, otherwise)


def _sequence(m: Machine, node: cst.Tuple | cst.List | cst.Set) -> Value:
    operands: list[Operand] = []
    complete = True
    for element in node.elements:
        operand = _operand(m, element.value)
        if type(element) is cst.StarredElement:
            found, whole = containers.spliced(m, operand.value)
            operands += map(Operand, found)
            complete &= whole
        else:
            operands.append(operand)
    kind = "tuple" if isinstance(node, cst.Tuple) else "list"
    return containers.sequence(m, operands, complete, kind)


def _dict(m: Machine, node: cst.Dict) -> Value:
    table = m.record(Table({}, []))
    for element in node.elements:
        if isinstance(element, cst.DictElement):
            containers.store(m, table, _operand(m, element.key), _operand(m, element.value))
        else:
            merged = Arguments.of(m.evaluate(element.value))
            containers.call_container_method(m, table, "update", merged)
    return table


def _comprehension(m: Machine, node: cst.ListComp | cst.DictComp) -> Value:
    variables, guard = m.frame.variables, m.guard
    m.frame.variables = dict(variables)
    result = m.record(Table({}, [])) if isinstance(node, cst.DictComp) else m.items([])

    def produce() -> None:
        if isinstance(node, cst.DictComp):
            containers.store(m, result, _operand(m, node.key), _operand(m, node.value))
        else:
            containers.call_container_method(
                m, result, "append", Arguments([_operand(m, node.elt)])
            )

    complete = _clauses(m, node.for_in, produce)
    if isinstance(result, Items):
        result.complete &= complete
    elif not complete and isinstance(result, Table) and not result.others:
        result.others.append(m.unknown())
    if not result.inputs():
        m.frame.skipped.append(node)
    m.frame.variables, m.guard = variables, guard
    return result


def _clauses(m: Machine, clause: cst.CompFor, produce: Callable[[], None]) -> bool:
    found, complete = containers.elements(m, m.evaluate(clause.iter))
    guard = m.guard
    for item in found:
        m.assign(clause.target, Operand(item))
        for condition in clause.ifs:
            test = m.evaluate(condition.test)
            if m.truth(test) is False:
                break
            m.assume(test, True, condition.test)
        else:
            if clause.inner_for_in:
                complete &= _clauses(m, clause.inner_for_in, produce)
            else:
                produce()
        m.guard = guard
    return complete


def closure(m: Machine, name: str, node: cst.FunctionDef | cst.Lambda) -> Function:
    m.frame.skipped.append(node)  # it may run at any later time
    function = m.record(Function(name, m.frame.definition, node, m.frame))
    m.nested.append(function)
    return function


def _walrus(m: Machine, node: cst.NamedExpr) -> Value:
    operand = _operand(m, node.value)
    m.assign(node.target, operand)
    return operand.value


def _yield(m: Machine, node: cst.Yield) -> Value:
    produced = m.frame.result = m.frame.result or m.items([], complete=False)
    if node.value is not None:
        method, source = "append", node.value
        if isinstance(source, cst.From):
            method, source = "extend", source.item
        containers.call_container_method(m, produced, method, Arguments([_operand(m, source)]))
    return m.unknown()


_EVALUATORS: dict[type, Callable[[Machine, Any], Value]] = {
    cst.Name: _name,
    cst.Attribute: lambda m, n: attribute(m, evaluate(m, n.value), n.attr.value, n.value),
    cst.Call: _call,
    cst.Subscript: _subscript,
    cst.Integer: lambda m, node: m.const(int(node.value, 0)),
    cst.Float: lambda m, node: m.const(float(node.value)),
    cst.SimpleString: lambda m, node: m.const(node.raw_value),
    **dict.fromkeys((cst.FormattedString, cst.ConcatenatedString), _formatted),
    cst.Ellipsis: lambda m, _: m.const(...),
    cst.BinaryOperation: _binary,
    cst.UnaryOperation: _unary,
    cst.Comparison: _comparison,
    cst.BooleanOperation: _boolean,
    cst.IfExp: _conditional,
    **dict.fromkeys((cst.Tuple, cst.List, cst.Set), _sequence),
    cst.Dict: _dict,
    **dict.fromkeys((cst.ListComp, cst.SetComp, cst.GeneratorExp, cst.DictComp), _comprehension),
    cst.Lambda: lambda m, node: closure(m, "<lambda>", node),
    cst.NamedExpr: _walrus,
    cst.Await: lambda m, node: m.evaluate(node.expression),
    cst.Yield: _yield,
}
