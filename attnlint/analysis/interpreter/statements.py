"""Executing statements. Each handler says whether control comes out of the statement's end."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import libcst as cst

from attnlint.analysis.graph import Class, Comment, Frame, Function, Operand, Value
from attnlint.analysis.interpreter import containers, control_flow
from attnlint.analysis.interpreter.attributes import set_attribute
from attnlint.analysis.interpreter.expressions import OPERATORS, closure, evaluate, index_of
from attnlint.analysis.interpreter.machine import Machine
from attnlint.analysis.interpreter.namespaces import run_import
from attnlint.analysis.interpreter.operators import apply_operator
from attnlint.analysis.signatures import MHA

_WORD = re.compile(r"[A-Za-z_]\w*")


def execute(m: Machine, node: cst.CSTNode) -> bool:
    m.node = node
    handler = _HANDLERS.get(type(node))
    if handler is None:
        m.frame.skipped.append(node)
        return True
    return handler(m, node)


def _block(m: Machine, node: cst.IndentedBlock) -> bool:
    for statement in node.body:
        for line in statement.leading_lines:  # type: ignore[attr-defined]
            if line.comment:
                _note(m, line.comment.value, statement, None)
        if not execute(m, statement):
            return _ends_after(m, statement, node.body)
    return True


def _ends_after(m: Machine, last: cst.CSTNode, statements: Sequence[cst.CSTNode]) -> bool:
    m.frame.skipped += statements[statements.index(last) + 1 :]
    return False


def _line(m: Machine, node: cst.SimpleStatementLine | cst.SimpleStatementSuite) -> bool:
    continues = True
    for statement in node.body:
        if not execute(m, statement):
            continues = _ends_after(m, statement, node.body)
            break
    if comment := node.trailing_whitespace.comment:
        last, result = node.body[-1], None
        if isinstance(last, cst.Return) and m.frame.returns:
            result = m.frame.returns[-1][1].value
        elif isinstance(last, cst.Assign | cst.AugAssign | cst.AnnAssign):
            target = last.targets[0].target if isinstance(last, cst.Assign) else last.target
            if isinstance(target, cst.Tuple) and _is_plain(target.elements[-1].value, "_"):
                target = target.elements[0].value  # type: ignore[assignment]
            result = m.frame.variables.get(target.value) if isinstance(target, cst.Name) else None
        _note(m, comment.value, node, result, trailing=True)
    return continues


def _is_plain(node: cst.CSTNode, name: str) -> bool:
    return isinstance(node, cst.Name) and node.value == name


def _note(
    m: Machine, text: str, statement: cst.CSTNode, result: Value | None, trailing: bool = False
) -> None:
    variables = m.frame.variables
    subjects = {word: variables[word] for word in _WORD.findall(text) if word in variables}
    if subjects or result:
        position = "trailing" if trailing else "above"
        m.run.comments.append(Comment(text, statement, m.frame, subjects, result, position))  # type: ignore[arg-type]


def assign(m: Machine, target: cst.BaseExpression, operand: Operand) -> None:
    value = operand.value
    outer, m.node = m.node, target
    if type(target) is cst.Name:
        m.name(value, target.value, target)
        m.frame.variables[target.value] = value
        if target.value in m.frame.shared_names:
            m.read(value)
            if m.frame.enclosing:
                m.frame.enclosing.variables[target.value] = m.unknown(value)
    elif type(target) is cst.Attribute:
        m.name(value, target.attr.value, target)
        set_attribute(m, m.evaluate(target.value), target.attr.value, m.read(value))
    elif isinstance(target, (cst.Tuple, cst.List)):
        starred = [i for i, e in enumerate(target.elements) if type(e) is cst.StarredElement]
        parts = containers.unpack(m, value, len(target.elements), starred[0] if starred else None)
        for element, part in zip(target.elements, parts, strict=True):
            assign(m, element.value, Operand(part))
    elif isinstance(target, cst.Subscript):
        container, index = m.evaluate(target.value), index_of(m, target)
        m.read(value)
        m.for_options(container, lambda option: containers.store(m, option, index, operand))
    m.node = outer


def _assignment(m: Machine, node: cst.Assign) -> bool:
    operand = Operand(evaluate(m, node.value, reads=False), node.value)
    for written in node.targets:
        assign(m, written.target, operand)
    return True


def _annotated(m: Machine, node: cst.AnnAssign) -> bool:
    if node.value is not None:
        assign(m, node.target, Operand(evaluate(m, node.value, reads=False), node.value))
    return True


def _augmented(m: Machine, node: cst.AugAssign) -> bool:
    op = OPERATORS.get(type(node.operator).__name__.removesuffix("Assign"), "unknown")
    operands = [Operand(m.evaluate(side), side) for side in (node.target, node.value)]
    result = apply_operator(m, op, operands)
    if result.op == "items" and result is not operands[0].value:  # a list that grows in a loop
        conditional = any(fact not in operands[0].value.guard.facts for fact in m.guard.facts)
        result.complete &= not conditional  # type: ignore[attr-defined]
    assign(m, node.target, Operand(result))
    return True


def _expression(m: Machine, node: cst.Expr) -> bool:
    if type(node.value) is not cst.SimpleString:
        m.operation("discarded", m.evaluate(node.value))
    return True


def _assertion(m: Machine, node: cst.Assert) -> bool:
    m.frame.skipped += [node.msg] if node.msg else []
    m.evaluate(node.test)
    return True


def _return(m: Machine, node: cst.Return) -> bool:
    frame = m.frame
    # What a subclass's `forward` returns is the pair of the outer call, and is judged there.
    passes_on = frame.call and getattr(frame.receiver, "kind", "") == MHA
    passes_on = passes_on and frame.function and frame.function.name == "forward"
    value = m.const(None) if node.value is None else evaluate(m, node.value, reads=False)
    frame.returns.append((m.guard, Operand(value if passes_on else m.read(value), node.value)))
    return False


def _raise(m: Machine, node: cst.Raise) -> bool:
    m.frame.skipped.append(node)
    return False


def _with(m: Machine, node: cst.With) -> bool:
    for item in node.items:
        value = m.evaluate(item.item)
        if item.asname:
            assign(m, item.asname.name, Operand(m.unknown(value)))
    return execute(m, node.body)


def _function(m: Machine, node: cst.FunctionDef) -> bool:
    m.frame.variables[node.name.value] = closure(m, node.name.value, node)
    return True


def _class(m: Machine, node: cst.ClassDef) -> bool:
    outer = m.frame
    cls = m.record(Class(node.name.value, outer.definition, nested=True))
    m.nested.append(cls)
    cls.bases = [m.evaluate(base.value) for base in node.bases]
    m.frame = Frame(outer.definition, enclosing=outer, caller=outer, depth=outer.depth)
    execute(m, node.body)
    cls.namespace.update(m.frame.variables)
    for value in cls.namespace.values():
        if isinstance(value, Function) and value.closure is m.frame:
            value.owner, value.closure = cls, outer
    m.frame = outer
    outer.skipped.append(node)
    outer.variables[cls.name] = cls
    return True


def _shared(m: Machine, node: cst.Global | cst.Nonlocal) -> bool:
    m.frame.shared_names += tuple(item.name.value for item in node.names)
    return True


_HANDLERS: dict[type, Callable[[Machine, Any], bool]] = {
    cst.IndentedBlock: _block,
    **dict.fromkeys((cst.SimpleStatementLine, cst.SimpleStatementSuite), _line),
    cst.Assign: _assignment,
    cst.AnnAssign: _annotated,
    cst.AugAssign: _augmented,
    cst.Expr: _expression,
    cst.Assert: _assertion,
    cst.Return: _return,
    cst.Raise: _raise,
    cst.With: _with,
    cst.FunctionDef: _function,
    cst.ClassDef: _class,
    **dict.fromkeys((cst.Global, cst.Nonlocal), _shared),
    **dict.fromkeys((cst.Import, cst.ImportFrom), run_import),
    **dict.fromkeys((cst.Pass, cst.Del), lambda m, node: True),
    cst.Else: lambda m, node: execute(m, node.body),
    cst.If: control_flow.run_if,
    **dict.fromkeys((cst.For, cst.While), control_flow.run_loop),
    **dict.fromkeys((cst.Break, cst.Continue), control_flow.leave_pass),
    **dict.fromkeys((cst.Try, cst.TryStar), control_flow.run_try),
    cst.Match: control_flow.run_match,
}
