"""Reading and writing attributes."""

import math
import re
from functools import partial

import libcst as cst

from attnlint.analysis.conditions import is_none
from attnlint.analysis.graph import (
    Arguments,
    Choice,
    Class,
    Const,
    External,
    Function,
    Input,
    Instance,
    Items,
    Method,
    Operand,
    Operation,
    Partial,
    ProjectModule,
    Super,
    Table,
    Value,
    Weight,
)
from attnlint.analysis.interpreter import classes
from attnlint.analysis.interpreter.machine import Machine
from attnlint.analysis.interpreter.namespaces import module_attribute
from attnlint.analysis.interpreter.torch_methods import CONTAINER_METHODS, MODULE_METHODS
from attnlint.analysis.signatures import FUNCTIONAL, SDPA, TRANSFORMER, canonical
from attnlint.analysis.vocabulary import assigned_attributes, names_module

_CONSTANTS = {
    **dict.fromkeys(("math.inf", "torch.inf", "numpy.inf"), math.inf),
    "numpy.newaxis": None,
    "torch.newaxis": None,
    "typing.TYPE_CHECKING": True,
}
_BUILDS_MODULES = re.compile(r"\bnn\.[A-Z]|Attention|Transformer")
_NAMES_A_MASK = re.compile(r"mask(?!ed)|pad|valid|keep|real")
_PATCHED = re.compile(r"\.(\w+)\s*=(?!=)")
_TRANSPOSES = {"T": ("t",), "mT": ("transpose", -2, -1)}


def attribute(m: Machine, value: Value, name: str, node: cst.BaseExpression | None = None) -> Value:
    """`node` is the expression before the dot."""
    if not value.structured:
        known = annotated_mask(m, value, name)
    elif type(value) is Choice:
        return m.for_options(value, partial(attribute, m, name=name, node=node))
    else:
        known = _known_attribute(m, value, name)
    return m.current(known or _opaque(m, Operand(value, node), name))


def annotated_mask(m: Machine, value: Value, name: str) -> Value | None:
    """A property or method for a mask, of the class that a parameter is annotated with."""
    if type(value) is not Input or m.frame.constructing or not _NAMES_A_MASK.search(name):
        return None
    cls = m.global_value(value.frame.definition.outline, value.annotation.strip("\"'"))
    member = classes.member(m, cls, name) if isinstance(cls, Class) else None
    if not isinstance(cls, Class) or not isinstance(member, Function) or (value, name) in m.memo:
        return None
    return _bound(m, member, value, cls)


def _opaque(m: Machine, receiver: Operand, name: str) -> Value:
    if name == "data" and not receiver.value.structured:
        return receiver.value
    if name in _TRANSPOSES:
        op, *axes = _TRANSPOSES[name]
        operands = [receiver, *(Operand(m.const(axis)) for axis in axes)]
        return m.record(Operation(str(op), Arguments(operands)))

    changes = name == "shape" or (name == "training" and m.frame.constructing)
    if not changes and (known := m.memo.get((receiver.value, name))):
        return known
    value = m.record(Operation("attr", Arguments([receiver])))
    value.name = name
    if not changes:
        m.memo[receiver.value, name] = value
    return value


def _known_attribute(m: Machine, value: Value, name: str) -> Value | None:
    if type(value) is Instance:
        return _instance_attribute(m, value, name)
    if type(value) is External:
        dotted = canonical(f"{value.name}.{name}")
        if dotted in _CONSTANTS:
            return m.const(_CONSTANTS[dotted])
        if name in (FUNCTIONAL, SDPA) and _is_patched(m, name):
            return None
        if name == "__name__":
            return m.const(value.name.rpartition(".")[2])
        return m.external(dotted)
    if isinstance(value, ProjectModule):
        return module_attribute(m, value, name)
    if isinstance(value, Class):
        if name == "__name__":
            return m.const(value.name)
        found = classes.member(m, value, name)
        return _bound(m, found, None, value) if found else None
    if isinstance(value, Super):
        owner = value.receiver.cls if isinstance(value.receiver, Instance) else value.receiver
        found = classes.member(m, owner, name, value.after) if isinstance(owner, Class) else None
        if found and isinstance(owner, Class):
            return _bound(m, found, value.receiver, owner)
        return m.place(Method(value.receiver, name))
    if isinstance(value, Weight):
        return _weight_attribute(m, value, name)
    if isinstance(value, Table) and name in value.entries and not hasattr(dict, name):
        return value.entries[name]
    if isinstance(value, Items | Table | Const):
        return m.place(Method(value, name))
    return None


def _is_patched(m: Machine, name: str) -> bool:
    """Whether the top of the current file puts another function in the place of torch's."""
    units = m.frame.definition.outline.units_mentioning(name)
    return any(name in unit.scan(_PATCHED.findall) for unit in units if unit.kind == "statement")


def _weight_attribute(m: Machine, weight: Weight, name: str) -> Value | None:
    rank = 1 if weight.name.endswith("bias") else 2
    if name == "data":
        return weight
    if name in ("ndim", "requires_grad"):
        return m.const(rank if name == "ndim" else True)
    if name == "shape":
        return m.items([m.unknown(weight) for _ in range(rank)], kind="tuple")
    return m.place(Method(weight, name)) if name in ("dim", "ndimension", "size") else None


def _instance_attribute(m: Machine, instance: Instance, name: str) -> Value | None:
    if instance.pending:
        instance.pending()
    if name == "__class__":
        return class_of(instance)
    found, cls = instance.attributes.get(name), instance.cls
    if found is None and cls and (inherited := classes.member(m, cls, name)):
        found = _bound(m, inherited, instance, cls)
    if found is None:
        found = _provided_attribute(m, instance, name)
    if cls and not m.frame.constructing and (found is None or type(found) is Const):
        return _set_elsewhere(m, instance, cls, name, found) or found
    return found


def _provided_attribute(m: Machine, instance: Instance, name: str) -> Value | None:
    if name in MODULE_METHODS or (instance.contents and name in CONTAINER_METHODS):
        return m.place(Method(instance, name))
    if instance.kind == TRANSFORMER and name == "generate_square_subsequent_mask":
        return External(f"torch.nn.{TRANSFORMER}.{name}")
    return instance.contents.entries.get(name) if isinstance(instance.contents, Table) else None


def _set_elsewhere(
    m: Machine, instance: Instance, cls: Class, name: str, found: Value | None
) -> Value | None:
    """A missing or constant attribute that a method other than `__init__` may have set."""
    if name == "training" or (instance, name, "searched") in m.memo:
        return None
    m.memo[instance, name, "searched"] = instance
    others = (d for d in classes.methods(m, cls) if d.name != "__init__" and name in d.code)
    setter = next((method for method in others if name in method.scan(assigned_attributes)), None)
    if setter is None:
        return None
    running = any(frame.definition is setter for frame in m.frame.stack())
    builds = setter.parent in m.main and _BUILDS_MODULES.search(setter.code)
    if (found is None or is_none(found)) and not running and (builds or names_module(setter.code)):
        m.start(attribute(m, instance, setter.name or ""))
    elif found is not None:
        instance.attributes[name] = m.one_of([found, m.unknown()])
    return instance.attributes.get(name)


def class_of(instance: Instance) -> Value:
    if instance.cls:
        return instance.cls
    is_projection = isinstance(instance.attributes.get("weight"), Weight)
    return External(
        f"torch.nn.{'NonDynamicallyQuantizableLinear' if is_projection else instance.kind}"
    )


def _bound(m: Machine, member: Value, instance: Value | None, cls: Class) -> Value:
    if not isinstance(member, Function):
        return member
    marks = classes.decorators(member)
    receiver = cls if "classmethod" in marks else instance
    if receiver is None or "staticmethod" in marks:
        return member
    if any(mark.endswith("property") for mark in marks):
        return m.call(member, Arguments.of(receiver))
    return Partial(member, Arguments.of(receiver))


def set_attribute(m: Machine, receiver: Value, name: str, value: Value) -> None:
    def write(target: Value) -> Value:
        if isinstance(target, Instance):
            if target.pending:
                target.pending()
            old = target.attributes.get(name)
            new = m.guarded(m.guard.facts, target.guard.facts, value, old) if old else value
            target.attributes[name] = new
        elif not target.structured and name != "data":
            old = _opaque(m, Operand(target), name)
            m.memo[target, name] = m.guarded(m.guard.facts, target.guard.facts, value, old)
        stored = m.operation("stored", value, target)
        stored.name = name
        return stored

    m.for_options(receiver, write)
