"""Python's operators: folded on constants and containers, and recorded on anything else."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from attnlint.analysis.conditions import integer, is_none
from attnlint.analysis.graph import (
    Arguments,
    Choice,
    Class,
    Const,
    External,
    Input,
    Items,
    Operand,
    Operation,
    Table,
    Value,
)
from attnlint.analysis.interpreter.containers import contents_of, is_pair, sequence, spliced
from attnlint.analysis.interpreter.machine import Machine
from attnlint.analysis.operations import COMPARISONS, TENSOR_RESULTS, is_shape

_FOLDS: dict[str, Callable[..., Any]] = {
    **{op: getattr(operator, op) for op in ("add", "sub", "mul", "floordiv", "mod", "neg", "pow")},
    **{op: getattr(operator, op) for op in COMPARISONS},
    "div": operator.truediv,
    "in": lambda item, container: item in container,
    "is": operator.eq,
}
_FOLDABLE = (Const, Items)
_LARGEST_FOLDED = 10**6


def fold(m: Machine, op: str, function: Callable[..., Any], given: Arguments) -> Value | None:
    """`function` of constant arguments. None if they aren't constant, or if it would raise."""
    values = [_python_value(operand.value) for operand in given.positional]
    if _NOT_CONSTANT in values or given.keywords:
        return None
    if op in ("mul", "pow", "mod") and not all(isinstance(v, int | float) for v in values):
        return None
    if op == "pow" and abs(values[1]) > 64:
        return None
    try:
        result = function(*values)
    except (ArithmeticError, TypeError, ValueError, LookupError):
        return None
    if isinstance(result, list | tuple):
        return m.items([m.const(item) for item in result])
    if isinstance(result, complex) or (type(result) is int and abs(result) > _LARGEST_FOLDED**3):
        return None
    folded = m.const(result)
    folded.derive(op, given)
    return folded


_NOT_CONSTANT = object()


def _python_value(value: Value) -> Any:
    if isinstance(value, Items) and value.complete:
        parts = value.inputs()
        if all(isinstance(part, Const) for part in parts):
            return tuple(map(_python_value, parts))
    return value.value if isinstance(value, Const) else _NOT_CONSTANT


def apply_operator(m: Machine, op: str, operands: Sequence[Operand]) -> Value:
    arguments = Arguments(operands)
    left, right = operands[0].value, operands[-1].value
    has_structure = len(operands) == 2 and (left.structured or right.structured)
    if has_structure and (known := _on_structures(m, op, left, right)):
        return known
    may_fold = op in _FOLDS and type(left) in _FOLDABLE and type(right) in _FOLDABLE
    if may_fold and (folded := fold(m, op, _FOLDS[op], arguments)):
        return folded
    if op in ("eq", "in", "is") and _is_text(right):
        return _setting_test(m, op, arguments)
    return m.record(Operation(op, arguments))


def _is_text(value: Value) -> bool:
    known = _python_value(value)
    return isinstance(known, str | tuple | bool)


def _setting_test(m: Machine, op: str, arguments: Arguments) -> Value:
    """`mode == "mha"` comes out the same in `__init__` and in `forward`."""
    subject, other = arguments.positional

    def test(arm: Value) -> Value:
        given = Arguments([Operand(arm, subject.node), other])
        key = op, arm, _python_value(other.value)
        return fold(m, op, _FOLDS[op], given) or m.once(key, lambda: m.record(Operation(op, given)))

    return m.test_arms(subject.value, test) if subject.value.structured else test(subject.value)


def _on_structures(m: Machine, op: str, left: Value, right: Value) -> Value | None:
    values = left, right
    if op == "add" and any(isinstance(value, Items) for value in values):
        if all(isinstance(value, Items) or is_pair(value) or is_shape(value) for value in values):
            (first, whole), (second, also_whole) = spliced(m, left), spliced(m, right)
            return sequence(m, [*map(Operand, first + second)], whole and also_whole, "tuple")
        known = left if isinstance(left, Items) else right
        return m.items([*known.inputs(), m.unknown(left, right)], complete=False)
    if op == "mul" and isinstance(left, Items):
        count = integer(right)
        if count is None and _python_value(left) in ((0,), (1,)):
            return m.items([m.operation("run", left.inputs()[0], right)], complete=False)
        exact = count is not None and 0 <= count * len(left.operands) <= 8 and left.complete
        return m.items(left.inputs() * (count or 0) if exact else left.inputs(), exact)
    if op in ("eq", "is") and all(isinstance(value, Class | External) for value in values):
        return _same_class(m, left, right)
    if op == "in" and isinstance(left, Class | External) and isinstance(right, Items):
        verdicts = [_same_class(m, left, item) for item in right.inputs()]
        if right.complete and all(verdicts):
            return m.const(any(verdict and m.truth(verdict) for verdict in verdicts))
    table = contents_of(right)
    if op == "in" and isinstance(table, Table) and isinstance(left, Const) and not table.others:
        return None if left.value in table.entries else m.const(False)
    return None


def _same_class(m: Machine, left: Value, right: Value) -> Value | None:
    names = [getattr(value, "name", "") for value in (left, right)]
    if all(
        isinstance(v, Class) or n.startswith("torch.nn.")
        for v, n in zip((left, right), names, strict=True)
    ):
        return m.const(names[0] == names[1])
    return None


def negate(m: Machine, operand: Operand) -> Value:
    if isinstance(operand.value, Const):
        return m.const(not operand.value.value)
    return m.record(Operation("not", Arguments([operand])))


def test_is_none(m: Machine, value: Value) -> Value:
    def test(arm: Value) -> Value:
        if isinstance(arm, Const) or _is_never_none(arm):
            return m.const(is_none(arm))
        return m.once(("is_none", arm), lambda: m.operation("is_none", arm))

    return m.once(("is_none", value), lambda: m.test_arms(value, test))


def _is_never_none(value: Value) -> bool:
    if isinstance(value, Choice | Input | External):
        return False
    return value.structured or value.op in TENSOR_RESULTS
