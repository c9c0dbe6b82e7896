"""Calling: binding arguments, entering the project's functions, and building its classes."""

import re
from dataclasses import replace
from functools import partial

import libcst as cst

from attnlint.analysis.conditions import constant
from attnlint.analysis.graph import (
    Arguments,
    Choice,
    Class,
    External,
    Frame,
    Function,
    Input,
    Instance,
    Items,
    Method,
    Operand,
    Partial,
    Table,
    Value,
    Weight,
)
from attnlint.analysis.interpreter import classes, torch_modules
from attnlint.analysis.interpreter.attributes import annotated_mask, attribute
from attnlint.analysis.interpreter.containers import call_container_method, store, table_from
from attnlint.analysis.interpreter.following import leads_to_attention, side_depth
from attnlint.analysis.interpreter.library import call_external, tensor_operation
from attnlint.analysis.interpreter.machine import Machine
from attnlint.analysis.interpreter.operators import fold
from attnlint.analysis.interpreter.torch_methods import call_module_method
from attnlint.analysis.operations import INITIALISERS
from attnlint.analysis.signatures import ATTENTION_MODULES

_TEXT_METHODS = frozenset(
    [
        "endswith",
        "startswith",
        "find",
        "rfind",
        "split",
        "rsplit",
        "lower",
        "upper",
        "strip",
        "replace",
        "count",
    ]
)
_CONSTRUCTORS = ("__init__", "__post_init__")
_ATTENTION_TYPE = re.compile(r"\b(?:MultiheadAttention|Transformer(?:(?:En|De)coder(?:Layer)?)?)\b")


def call(m: Machine, callee: Value, arguments: Arguments, starting: bool = False) -> Value:
    """With `starting`, parameters that are not given become `Input`s."""
    if type(callee) is Choice and callee.structured:
        return m.for_options(callee, partial(call, m, arguments=arguments, starting=starting))
    if m.run.trace is not None and not starting:
        m.sight(m.node, callee, arguments)
    if type(callee) is External:
        return call_external(m, callee, arguments)
    if type(callee) is Instance:
        return _call_instance(m, callee, arguments, starting)
    if type(callee) is Function:
        if callee.name in INITIALISERS:  # a project's own copy of `trunc_normal_`
            return tensor_operation(m, callee.name, arguments, callee)
        return _enter(m, callee, arguments, starting)
    if type(callee) is Partial:
        merged = Arguments(
            [*callee.given.positional, *arguments.positional],
            {**callee.given.keywords, **arguments.keywords},
            callee.given.more_positional or arguments.more_positional,
            callee.given.more_keywords or arguments.more_keywords,
        )
        return call(m, callee.function, merged, starting)
    if isinstance(callee, Class):
        return _instantiate(m, callee, arguments, starting)
    if isinstance(callee, Method):
        return _call_provided(m, callee.receiver, callee.name, arguments)
    return m.unfollowed(callee, arguments)


def call_method(
    m: Machine, value: Value, node: cst.BaseExpression, name: str, arguments: Arguments
) -> Value:
    """`node` is the expression before the dot."""
    if type(value) is Choice and value.structured:
        return m.for_options(
            value, partial(call_method, m, node=node, name=name, arguments=arguments)
        )
    if name == "register_forward_hook" and (hook := arguments.get(0, "hook")):
        output = m.unknown()
        call(m, hook, Arguments.of(value, m.unknown(), output))
        return m.operation("forward_hook", value, hook, output)
    if value.structured and not value.exposes:
        found = attribute(m, value, name, node)
        if found.op != "attr" or not isinstance(value, Weight):
            return call(m, found, arguments)
    elif (stored := m.memo.get((value, name))) and stored.structured:
        return call(m, stored, arguments)
    elif method := annotated_mask(m, value, name):
        return call(m, method, arguments)
    elif name == "update":  # of a batch or a config that comes from elsewhere
        for key, entry in table_from(m, arguments).entries.items():
            store(m, value, Operand(m.const(key)), Operand(entry))
    return tensor_operation(m, name, arguments.after(Operand(value, node)), None)


def _call_provided(m: Machine, receiver: Value, name: str, arguments: Arguments) -> Value:
    if isinstance(receiver, Instance):
        return call_module_method(m, receiver, name, arguments)
    if isinstance(receiver, Items | Table):
        return call_container_method(m, receiver, name, arguments)
    if isinstance(receiver, Weight) and not arguments.positional:
        return attribute(m, receiver, "shape" if name == "size" else "ndim")
    text = constant(receiver, str) if name in _TEXT_METHODS else None
    if text is not None and (folded := fold(m, name, getattr(text, name), arguments)):
        return folded
    return m.unknown(receiver, *(operand.value for operand in arguments.operands()))


def _call_instance(m: Machine, instance: Instance, arguments: Arguments, starting: bool) -> Value:
    instance.called = True
    cls = instance.cls
    own = cls and (classes.member(m, cls, "__call__") or classes.member(m, cls, "forward"))
    if instance.pending and cls and (not own or classes.torch_kind(m, cls)):
        instance.pending()
    replaced = instance.attributes.get("forward")
    if replaced is not None:
        return call(m, replaced, arguments, starting)
    if not own and starting and instance.kind == "Sequential":
        arguments = Arguments.of(m.record(Input("input", None, "")))
    if not own:
        return torch_modules.forward(m, instance, arguments)
    if instance.kind in ATTENTION_MODULES and not starting:
        outer = torch_modules.record_attention(m, instance.kind, instance, Arguments())
        outer.delegates = True
    return call(m, own, arguments.after(Operand(instance)), starting)


def _instantiate(m: Machine, cls: Class, arguments: Arguments, starting: bool) -> Value:
    """An object off the main line is set up only when something is asked of it."""
    instance = torch_modules.new_instance(m, "")
    instance.cls = cls
    made_at = m.frame, m.guard, m.node

    def set_up() -> None:
        asked_at, instance.pending = (m.frame, m.guard, m.node), None
        m.frame, m.guard, m.node = made_at
        _initialise(m, instance, cls, arguments, starting)
        m.frame, m.guard, m.node = asked_at

    instance.pending = set_up
    if starting or leads_to_attention(m, cls, arguments):
        set_up()
    return instance


def _initialise(
    m: Machine, instance: Instance, cls: Class, arguments: Arguments, starting: bool
) -> None:
    instance.kind = classes.torch_kind(m, cls)
    fields = classes.record_fields(m, cls)
    if fields is not None and "__init__" not in (d.name for d in cls.definition.members):
        _fill_fields(m, instance, cls, fields, arguments, starting)
        initialiser, arguments = classes.member(m, cls, "__post_init__"), Arguments()
    elif not (initialiser := classes.member(m, cls, "__init__")) and instance.kind:
        hidden = starting or arguments.more_keywords
        torch_modules.construct(m, instance, replace(arguments, more_keywords=hidden))
    if initialiser:
        call(m, initialiser, arguments.after(Operand(instance)), starting)


def _fill_fields(
    m: Machine, record: Instance, cls: Class, fields: list[str], given: Arguments, starting: bool
) -> None:
    named = given.by_name(fields)
    hidden = starting or given.more_keywords or given.more_positional
    for name in fields:
        default = None if name in named else classes.member(m, cls, name)
        if name in named:
            record.attributes[name] = named[name].value
        elif hidden or default is None:
            record.attributes[name] = m.record(Input(name, default, ""))
        else:
            record.attributes[name] = default
    if any(getattr(base, "name", "").endswith("NamedTuple") for base in cls.bases or ()):
        record.contents = m.items([record.attributes[name] for name in fields], kind="tuple")


def _enter(m: Machine, function: Function, arguments: Arguments, starting: bool) -> Value:
    caller = m.frame
    receiver = arguments.get(0) if function.owner else None
    recursive = any(f.function is function and f.receiver is receiver for f in caller.stack())
    distance = 0 if starting else side_depth(m, function, arguments)
    syntax = None if recursive or distance is None else _syntax(m, function)
    if syntax is None or distance is None:
        return m.unfollowed(function, arguments)
    guard, node = m.guard, m.node
    frame = m.frame = Frame(
        function.definition,
        function=function,
        enclosing=function.closure,
        caller=caller,
        call=None if starting else node,
        arguments=arguments,
        receiver=receiver,
        depth=caller.depth + 1,
        side_depth=distance,
        constructing=function.name in _CONSTRUCTORS or (caller.constructing and not starting),
    )
    m.run.frames.append(frame)
    _bind(m, syntax.params, arguments, starting)
    if type(syntax) is cst.Lambda:
        frame.returns.append((guard, Operand(m.evaluate(syntax.body), syntax.body)))
    elif m.execute(syntax.body):
        frame.returns.append((m.guard, Operand(m.const(None))))
    m.guard, m.node = guard, syntax
    if starting and frame.result:  # what a generator yields; each `return` is read on its own path
        m.read(frame.result)
    outcomes = [(taken.facts, operand.value) for taken, operand in frame.returns]
    frame.result = frame.result or (m.join(outcomes) if outcomes else m.unknown())
    m.frame, m.node = caller, node
    return frame.result


def _syntax(m: Machine, function: Function) -> cst.FunctionDef | cst.Lambda | None:
    if function.syntax is None:
        node = classes.syntax_of(m, function.definition)
        return node if isinstance(node, cst.FunctionDef) else None
    return function.syntax


def _bind(m: Machine, parameters: cst.Parameters, arguments: Arguments, starting: bool) -> None:
    ordered = [*parameters.posonly_params, *parameters.params]
    given = arguments.by_name([parameter.name.value for parameter in ordered])
    hidden = arguments.more_positional or arguments.more_keywords
    variables = {}
    for parameter in (*ordered, *parameters.kwonly_params):
        name, m.node = parameter.name.value, parameter
        if name in given:
            value = given.pop(name).value
        elif starting:
            value = _input(m, parameter)
        elif parameter.default is None or hidden:
            value = m.unknown()
        else:
            value = m.evaluate(parameter.default)
        m.name(value, name, parameter)
        variables[name] = value
    if type(parameters.star_arg) is cst.Param:
        rest = [operand.value for operand in arguments.positional[len(ordered) :]]
        whole = not (starting or arguments.more_positional)
        variables[parameters.star_arg.name.value] = m.items(rest, whole, "tuple")
    if parameters.star_kwarg:
        name, m.node = parameters.star_kwarg.name.value, parameters.star_kwarg
        others: list[Value] = [m.unknown()] if starting or arguments.more_keywords else []
        variables[name] = m.record(Table({k: v.value for k, v in given.items()}, others))
    m.frame.variables = variables


def _input(m: Machine, parameter: cst.Param) -> Value:
    annotation = parameter.annotation.annotation if parameter.annotation else None
    text = _annotation_text(annotation) if annotation else ""
    if annotation and _ATTENTION_TYPE.search(text):
        kind = m.evaluate(annotation)
        if isinstance(kind, External) and kind.name.startswith("torch.nn."):
            return call_external(m, kind, Arguments(more_keywords=True))
    default = m.evaluate(parameter.default) if parameter.default else None
    return m.record(Input(parameter.name.value, default, text))


def _annotation_text(node: cst.BaseExpression) -> str:
    if isinstance(node, cst.Name):
        return node.value
    return (
        node.attr.value if isinstance(node, cst.Attribute) else cst.Module([]).code_for_node(node)
    )
