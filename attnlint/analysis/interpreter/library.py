"""Calls that leave the project: Python's built-ins, a few helpers, and torch's functions."""

import math
import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

from attnlint.analysis.conditions import constant
from attnlint.analysis.graph import (
    GRAPH_OPS,
    Arguments,
    Class,
    Const,
    External,
    Instance,
    Items,
    Operand,
    Operation,
    Partial,
    Super,
    Table,
    Value,
    Weight,
)
from attnlint.analysis.interpreter import classes, torch_modules
from attnlint.analysis.interpreter.attributes import attribute, class_of, set_attribute
from attnlint.analysis.interpreter.containers import contents_of, elements, is_pair, table_from
from attnlint.analysis.interpreter.machine import Machine
from attnlint.analysis.interpreter.operators import fold
from attnlint.analysis.operations import (
    ALIASES,
    FEATURE_MODULES,
    INITIALISERS,
    POINTWISE_MODULES,
    TENSOR_RESULTS,
)
from attnlint.analysis.signatures import FUNCTIONAL, MHA, SDPA

_Model = Callable[[Machine, Arguments], Value | None]
_TORCH_MODULE = re.compile(r"torch\.nn\.(?!Parameter$|Buffer$|DataParallel$)[A-Z]\w+")
_NUMERIC_PACKAGES = ("torch", "numpy", "math", "einops")
# These return their first argument, or something that is used in its place.
_TRANSPARENT = frozenset(
    [
        "DataParallel",
        "DistributedDataParallel",
        "compile",
        "script",
        "weight_norm",
        "spectral_norm",
        "deepcopy",
        "checkpoint_wrapper",
        "tqdm",
        "iter",
    ]
)
_SCALAR_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{function.__name__: function for function in (int, float, bool, str, abs, min, max)},
    **{function.__name__: function for function in (any, all)},
    "sqrt": math.sqrt,
    "pow": math.pow,
}


def call_external(m: Machine, callee: External, arguments: Arguments) -> Value:
    package, name, model = _looked_up(callee.name)
    if model and (modelled := model(m, arguments)):
        return modelled
    if name in _TRANSPARENT and arguments.positional:
        return arguments.positional[0].value
    if package == "torch" and name in (FUNCTIONAL, SDPA):
        return torch_modules.attention_call(m, name, None, arguments)
    if _is_module_class(callee.name, package, name):
        return torch_modules.construct(m, torch_modules.new_instance(m, name), arguments)
    receiver = arguments.get(0)
    if name in ("__init__", "forward") and package == "torch" and isinstance(receiver, Instance):
        method = torch_modules.construct if name == "__init__" else torch_modules.forward
        return method(m, receiver, replace(arguments, positional=arguments.positional[1:]))
    scalar = _SCALAR_FUNCTIONS.get(name) if package in ("builtins", "math", "numpy") else None
    if scalar and (folded := fold(m, name, scalar, arguments)):
        return folded
    if package == "einops" and name in ("repeat", "reduce"):
        name = f"einops.{name}"
    elif package == "builtins" or (package not in _NUMERIC_PACKAGES and name not in INITIALISERS):
        if package != "builtins":
            return m.unfollowed(callee, arguments)
        name = f"builtins.{name}"
    return tensor_operation(m, name, arguments, callee)


@cache
def _looked_up(dotted: str) -> tuple[str, str, _Model | None]:
    package, name = dotted.partition(".")[0], dotted.rpartition(".")[2]
    return package, name, _MODELS.get(dotted) or _MODELS.get(f"{package}.*.{name}")


@cache
def _is_module_class(dotted: str, package: str, name: str) -> bool:
    if package == "torch":
        return bool(_TORCH_MODULE.fullmatch(dotted))
    if package == "einops":
        return name in ("Rearrange", "Reduce")
    return package == "timm" and (name in POINTWISE_MODULES or name in FEATURE_MODULES)


def tensor_operation(m: Machine, name: str, arguments: Arguments, callee: Value | None) -> Value:
    in_place = name.endswith("_") and not name.endswith("__")
    op = name.removesuffix("_") if in_place else name
    result = Operation(f".{op}" if op in GRAPH_OPS else ALIASES.get(op, op), arguments)
    result.callee, result.in_place = callee, in_place
    m.record(result)
    if in_place and result.source and not result.source.structured:
        m.overwrite(result.source, result)
    return result


def _sequence(kind: str) -> _Model:
    def model(m: Machine, arguments: Arguments) -> Value | None:
        if not (source := arguments.get(0)):
            return m.items([], kind=kind)
        return m.items(*elements(m, source), kind) if source.structured else None

    return model


def _reordered(m: Machine, arguments: Arguments) -> Value | None:
    source = arguments.get(0)
    return m.items(elements(m, source)[0], complete=False) if source else None


def _reversed(m: Machine, arguments: Arguments) -> Value | None:
    found, complete = elements(m, arguments.get(0) or m.unknown())
    return m.items(found[::-1], complete)


def _enumerate(m: Machine, arguments: Arguments) -> Value | None:
    found, complete = elements(m, arguments.get(0, "iterable") or m.unknown())
    counted = complete and len(arguments.operands()) == 1
    pairs = [[m.const(i) if counted else m.unknown(), item] for i, item in enumerate(found)]
    return m.items([m.items(pair, kind="tuple") for pair in pairs], complete)


def _zip(m: Machine, arguments: Arguments) -> Value | None:
    if arguments.more_positional or not arguments.positional:
        return None
    columns = [elements(m, operand.value) for operand in arguments.positional]
    lengths = [len(found) for found, complete in columns if complete]
    rows = [
        m.items([found[i] if whole else m.one_of(found) for found, whole in columns], kind="tuple")
        for i in range(min(lengths, default=1))
    ]
    return m.items(rows, complete=bool(lengths))


def _map(m: Machine, arguments: Arguments) -> Value | None:
    if len(arguments.positional) != 2:
        return None
    function, source = (operand.value for operand in arguments.positional)
    (found, complete), node = elements(m, source), m.node
    results = []
    for item in found:
        m.node = node
        results.append(m.call(function, Arguments.of(item)))
    return m.items(results, complete)


def _filter(m: Machine, arguments: Arguments) -> Value | None:
    """Only samples whose test is sure to pass are kept."""
    test, source = arguments.get(0), arguments.get(1)
    if test is None or source is None or not source.op.endswith("parameters"):
        return None
    passing = (p for p in elements(m, source)[0] if m.truth(m.call(test, Arguments.of(p))))
    return m.items(list(passing), complete=False)


def _chain(m: Machine, arguments: Arguments) -> Value:
    parts = [elements(m, operand.value)[0] for operand in arguments.positional]
    return m.items([item for part in parts for item in part], complete=False)


def _next(m: Machine, arguments: Arguments) -> Value | None:
    source = arguments.get(0)
    if source is None or source.op.endswith("parameters"):
        return None
    found, complete = elements(m, source)
    return found[0] if complete and found else m.unknown(*found) if source.structured else found[0]


def _len(m: Machine, arguments: Arguments) -> Value | None:
    source = contents_of(arguments.get(0) or m.unknown())
    return m.const(len(source.operands)) if isinstance(source, Items) and source.complete else None


def _isinstance(m: Machine, arguments: Arguments) -> Value | None:
    subject, kinds = arguments.get(0), arguments.get(1)
    if subject is None or kinds is None:
        return None
    wanted = kinds.inputs() if isinstance(kinds, Items) or kinds.op == "or" else [kinds]

    def test(value: Value) -> Value:
        verdicts = {_is_instance(m, value, kind) for kind in wanted}
        if True in verdicts or verdicts == {False}:
            return m.const(True in verdicts)
        return m.once(
            ("isinstance", value, *wanted), lambda: m.operation("isinstance", value, kinds)
        )

    return m.test_arms(subject, test) if subject.structured else test(subject)


def _is_instance(m: Machine, value: Value, kind: Value) -> bool | None:
    name = kind.name if isinstance(kind, External) else ""
    if isinstance(value, Instance):
        ancestors = classes.lineage(m, value.cls) if value.cls else []
        own_kind = classes.torch_kind(m, value.cls) if value.cls else value.kind
        if isinstance(kind, Class):
            return kind in ancestors
        if name in ("torch.nn.Module", f"torch.nn.{own_kind}"):
            return True
        foreign = any(
            not getattr(a, "name", "").startswith("torch.")
            for a in ancestors
            if not isinstance(a, Class)
        )
        return False if name.startswith(("torch.", "builtins.")) and not foreign else None
    if isinstance(value, Const):
        types = [t.__name__ for t in type(value.value).__mro__]
        return (
            name.removeprefix("builtins.") in types
            if name.startswith(("builtins.", "torch."))
            else None
        )
    if name in ("builtins.tuple", "builtins.list", "torch.Tensor"):
        if is_pair(value):
            return name == "builtins.tuple"
        if isinstance(value, Items | Table):
            return False if name == "torch.Tensor" or isinstance(value, Table) else None
        if value.op in TENSOR_RESULTS or isinstance(value, Weight):
            return name == "torch.Tensor"
    return None


def _hasattr(m: Machine, arguments: Arguments) -> Value | None:
    subject, name = arguments.get(0), constant(arguments.get(1), str)
    if not isinstance(subject, Instance) or name is None:
        return None
    if subject.cls is None and name in ("weight", "reset_parameters", "_reset_parameters"):
        if subject.kind == MHA:
            return m.const(name == "_reset_parameters")
        if subject.kind == "Linear":
            return m.const(name != "_reset_parameters")
    is_weight = isinstance(subject.attributes.get(name), Weight)
    return m.const(True) if is_weight else None


def _getattr(m: Machine, arguments: Arguments) -> Value | None:
    subject, name, default = arguments.operand(0), arguments.get(1), arguments.get(2)
    if subject is None or name is None:
        return None
    if text := constant(name, str):
        found = attribute(m, subject.value, text, subject.node)
        return m.one_of([found, default]) if default and found.op == "attr" else found
    if isinstance(subject.value, Instance) and (stored := subject.value.attributes.get("#any")):
        return stored
    return None


def _setattr(m: Machine, arguments: Arguments) -> Value | None:
    subject, name, value = (arguments.get(index) for index in range(3))
    if subject is None or value is None:
        return None
    text = constant(name, str)
    if text is None and isinstance(subject, Instance) and "#any" in subject.attributes:
        value = m.one_of([subject.attributes["#any"], value])
    set_attribute(m, subject, text or "#any", value)
    return m.const(None)


def _super(m: Machine, arguments: Arguments) -> Value | None:
    frame = m.frame
    while frame.receiver is None and frame.enclosing:
        frame = frame.enclosing
    after = arguments.get(0) or (frame.function.owner if frame.function else None)
    receiver = arguments.get(1) or frame.receiver
    return Super(receiver, after) if receiver and isinstance(after, Class) else None


def _type(m: Machine, arguments: Arguments) -> Value | None:
    subject = arguments.get(0)
    return class_of(subject) if isinstance(subject, Instance) else None


def _partial(m: Machine, arguments: Arguments) -> Value | None:
    if not (function := arguments.get(0)):
        return None
    positional = [Operand(operand.value) for operand in arguments.positional[1:]]
    keywords = {name: Operand(operand.value) for name, operand in arguments.keywords.items()}
    return Partial(function, replace(arguments, positional=positional, keywords=keywords))


def _checkpoint(m: Machine, arguments: Arguments) -> Value | None:
    own = ("use_reentrant", "preserve_rng_state")
    passed = replace(
        arguments,
        positional=[Operand(operand.value) for operand in arguments.positional[1:]],
        keywords={k: Operand(v.value) for k, v in arguments.keywords.items() if k not in own},
    )
    wrapped = arguments.get(0)
    return m.call(wrapped, passed) if wrapped else None


def _namespace(m: Machine, arguments: Arguments) -> Value:
    instance = torch_modules.new_instance(m, "")
    instance.attributes = {name: operand.value for name, operand in arguments.keywords.items()}
    return instance


def _field(m: Machine, arguments: Arguments) -> Value | None:
    factory = arguments.get(None, "default_factory")
    return m.call(factory, Arguments()) if factory else arguments.get(None, "default")


def _data_loader(m: Machine, arguments: Arguments) -> Value | None:
    dataset = arguments.get(0, "dataset")
    if isinstance(dataset, Instance):
        dataset.attributes["__getitem__"] = attribute(m, dataset, "__getitem__")
    return None


_MODELS: dict[str, _Model] = {
    "builtins.dict": table_from,
    "builtins.enumerate": _enumerate,
    "builtins.filter": _filter,
    "builtins.getattr": _getattr,
    "builtins.hasattr": _hasattr,
    "builtins.isinstance": _isinstance,
    "builtins.len": _len,
    "builtins.list": _sequence("list"),
    "builtins.map": _map,
    "builtins.next": _next,
    "builtins.reversed": _reversed,
    "builtins.setattr": _setattr,
    "builtins.sorted": _reordered,
    "builtins.super": _super,
    "builtins.tuple": _sequence("tuple"),
    "builtins.type": _type,
    "builtins.zip": _zip,
    "argparse.Namespace": _namespace,
    "collections.OrderedDict": table_from,
    "dataclasses.field": _field,
    "functools.partial": _partial,
    "itertools.chain": _chain,
    "torch.*.checkpoint": _checkpoint,
    "torch.*.DataLoader": _data_loader,
    "torch.nn.Module": _namespace,
    "types.SimpleNamespace": _namespace,
    "typing.cast": lambda _, arguments: arguments.get(1),
}
