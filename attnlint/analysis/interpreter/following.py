"""Which calls a run follows. A call that it does not follow has an unknown result.

Parsing is most of the cost, so only the code that leads to attention is followed whatever its size.
Side calls, such as an embedding or a mask helper, are followed while they are small and near.
"""

import re
from collections.abc import Sequence

from attnlint.analysis.graph import Arguments, Class, External, Function, Instance, Partial, Value
from attnlint.analysis.interpreter.machine import Machine
from attnlint.analysis.signatures import ATTENTION_MODULES
from attnlint.analysis.vocabulary import builds_module, length
from attnlint.project.outline import Definition

_DEEPEST_CALL = 24
_DEEPEST_OTHER_ATTENTION = 8
_DEEPEST_SIDE_CALL = 3
_DEEPEST_WRAPPER = 4
_LONGEST_SIDE_CALL = 1200
"""In characters of code, without spaces. Three times this if it is handed the model."""
_VALUE_BUDGET = 2500
"""Side calls stop at this many values, and all calls at a few times as many."""
_SMALL_RUN = 200
_MOST_REPEATS = 3
_LONGEST_GLUE = 150
_LONGEST_SETTING = 600
_ABOUT_MASKS = re.compile(r"mask|pad_|tri[ul]|causal|head")
_ABOUT_TENSORS = re.compile(
    r"(?:torch|nn|F|np)\.|shape|size\(|view|transpose|permute|squeeze|rearrange|Loader|copy\(|"
    r"mask|pad|head|batch|dim|att[ne]|Att|collate|causal|forward|Encoder|Decoder"
)


def leads_to_attention(m: Machine, callee: Function | Class, arguments: Arguments) -> bool:
    definition = callee.definition
    top = definition.parent or definition
    if isinstance(callee, Class) and any(
        _is_main(m, operand.value) for operand in arguments.operands()
    ):
        m.main.add(top)  # attention is handed to it
    return top in m.main or definition.scan(builds_module)


def _is_main(m: Machine, value: Value, depth: int = 0) -> bool:
    """Whether a value is attention, or a class or an object that leads to it."""
    if not value.structured:
        return False
    if isinstance(value, Class):
        return value.definition in m.main or value.definition.scan(builds_module)
    if isinstance(value, External):
        return value.name.endswith(ATTENTION_MODULES)
    if isinstance(value, Instance):
        if value.kind in ATTENTION_MODULES:
            return True
        inner: Sequence[Value] = [part for part in (value.cls, value.contents) if part]
    elif isinstance(value, Partial):
        inner = [value.function]
    else:
        inner = value.inputs()[:4] if value.op in ("items", "choice") else []
    return depth < _DEEPEST_WRAPPER and any(_is_main(m, part, depth + 1) for part in inner)


def side_depth(m: Machine, function: Function, arguments: Arguments) -> int | None:
    """How far a call would be from the main line: 0 if it is on it, None if it is too far."""
    spent, frame = len(m.run.values), m.frame
    if frame.depth > _DEEPEST_CALL or spent > (2 if m.is_auxiliary else 8) * _VALUE_BUDGET:
        m.run.truncated = True
        return None
    if function.syntax:
        return frame.side_depth
    given = [operand.value for operand in arguments.operands()]
    handed = any(_is_main(m, value) for value in given[bool(function.owner) :])
    if m.is_auxiliary and not handed and _is_repeated(m, function):
        return None
    if leads_to_attention(m, function, arguments):
        top = function.definition.parent or function.definition
        # Other attention far below the start has a run of its own.
        is_near = frame.depth < _DEEPEST_OTHER_ATTENTION or m.run.trace is not None
        return 0 if is_near or handed or top in m.main else None
    is_forward = function.owner and function.name in ("forward", "__call__")
    if is_forward and given and _is_main(m, given[0]):  # inherited by a class on the main line
        return frame.side_depth
    near = frame.side_depth < _DEEPEST_SIDE_CALL and (handed or spent < _VALUE_BUDGET)
    definition = function.definition
    longest = 3 * _LONGEST_SIDE_CALL if handed else _longest_followed(m, definition)
    return frame.side_depth + 1 if near and definition.scan(length) <= longest else None


def _longest_followed(m: Machine, helper: Definition) -> int:
    """Without torch's attention modules no layout is in question, and only masks are traced far."""
    if helper.scan(_ABOUT_MASKS.search):
        return _LONGEST_SIDE_CALL
    if not helper.scan(_ABOUT_TENSORS.search):
        return _LONGEST_GLUE
    if m.run.trace is not None or any(i.kind in ATTENTION_MODULES for i in m.run.instances):
        return _LONGEST_SIDE_CALL
    if len(m.run.values) >= _SMALL_RUN and not m.frame.constructing:
        return _LONGEST_GLUE
    may_build_later = m.script or any(top.scan(builds_module) for top in m.main)
    return _LONGEST_SIDE_CALL if may_build_later else _LONGEST_SIDE_CALL // 2


def _is_repeated(m: Machine, function: Function) -> bool:
    """Stacks of layers come to the same call again and again, and show nothing new there."""
    m.entries[m.node, function.definition] += 1
    return function.owner is not None and m.entries[m.node, function.definition] > _MOST_REPEATS


def is_worth_running(statement: Definition) -> bool:
    """Whether a statement at the top of a file may give more than a table of names or URLs."""
    size = statement.scan(length)
    if size <= _LONGEST_SETTING or "import" in statement.code or statement.scan(builds_module):
        return True
    return size <= 3 * _LONGEST_SIDE_CALL and bool(statement.scan(_ABOUT_TENSORS.search))
