"""The methods that every `nn.Module` has.

Listing a model's parameters or modules gives only samples: the parts of its MHAs, under their real
names, since an init loop's effect on those is all that the checks ask about.
"""

from attnlint.analysis.conditions import constant
from attnlint.analysis.graph import Arguments, Instance, Operation, Value, Weight
from attnlint.analysis.interpreter import classes, torch_modules
from attnlint.analysis.interpreter.containers import call_container_method
from attnlint.analysis.interpreter.machine import Machine
from attnlint.analysis.signatures import ATTENTION_MODULES, MHA

_RETURN_SELF = frozenset(
    [
        "to",
        "cuda",
        "cpu",
        "eval",
        "train",
        "float",
        "double",
        "half",
        "bfloat16",
        "type",
        "requires_grad_",
        "to_empty",
    ]
)
_REGISTER = frozenset({"register_buffer", "register_parameter", "add_module", "register_module"})
_LISTINGS = frozenset(
    {f"{p}{what}" for p in ("", "named_") for what in ("parameters", "modules", "children")}
)
MODULE_METHODS = _RETURN_SELF | _REGISTER | _LISTINGS | {"apply", "forward", "__call__"}
CONTAINER_METHODS = frozenset(
    ["append", "extend", "insert", "update", "items", "keys", "values", "pop"]
)
_MOST_SAMPLED = 3


def call_module_method(m: Machine, module: Instance, name: str, arguments: Arguments) -> Value:
    if name == "__init__":
        if module.kind:
            torch_modules.construct(m, module, arguments)
        return m.const(None)
    if name == "__call__" and module.cls and (own := classes.member(m, module.cls, "forward")):
        return m.call(own, arguments.after(Arguments.of(module).positional[0]))
    if name in ("forward", "__call__"):
        return torch_modules.forward(m, module, arguments)
    if module.contents and (name in CONTAINER_METHODS or name == "add_module"):
        return call_container_method(m, module.contents, name, arguments)
    if name in _REGISTER and (value := arguments.get(1, "tensor", "param", "module")):
        key = constant(arguments.get(0, "name"), str) or f"#{len(module.attributes)}"
        old = module.attributes.get(key)
        m.name(value, key, m.node)
        module.attributes[key] = m.guarded(m.guard.facts, module.guard.facts, value, old or value)
        return m.const(None)
    if name in _LISTINGS:
        return _listing(m, module, name, arguments)
    if name == "apply" and (function := arguments.get(0, "fn")):
        node = m.node
        for _, part in reversed(_sampled_modules(module)):
            m.node = node
            m.call(function, Arguments.of(part))
    elif name not in _RETURN_SELF:
        return m.record(Operation(name, arguments.after(Arguments.of(module).positional[0])))
    return module


def _sampled_modules(root: Instance) -> list[tuple[str, Instance]]:
    """A few MHAs below `root`, each with the modules above it and its `out_proj`."""
    modules = list(torch_modules.submodules(root))
    found = [name for name, module in modules if module.kind == MHA][:_MOST_SAMPLED]
    if isinstance(root.attributes.get("weight"), Weight):
        return modules
    return [
        (name, module)
        for name, module in modules
        if any(
            name in ("", f"{path}.out_proj".lstrip(".")) or f"{path}.".startswith(f"{name}.")
            for path in found
        )
        and (module.cls or module.kind in (*ATTENTION_MODULES, "Linear"))
    ]


def _name_of(m: Machine, listed: Value, name: str) -> Value:
    """The name keeps its parameter as an operand, so an undecided test of it is seen to matter."""
    text = m.const(name)
    if isinstance(listed, Weight):
        text.derive("", Arguments.of(listed))
    return text


def _listing(m: Machine, root: Instance, method: str, arguments: Arguments) -> Value:
    samples: list[tuple[str, Value]] = list(_sampled_modules(root))
    if method.endswith("children"):
        samples = [(name, module) for name, module in samples if name and "." not in name]
        if root.contents:
            samples = [(str(i), child) for i, child in enumerate(root.contents.inputs())]
    elif method.endswith("parameters"):
        position = 1 if method.startswith("named") else 0
        recurses = constant(arguments.get(position, "recurse")) is not False
        samples = [
            (f"{name}.{key}".lstrip("."), value)
            for name, module in samples
            if isinstance(module, Instance) and (recurses or module is root)
            for key, value in module.attributes.items()
            if isinstance(value, Weight)
        ]
    listed = [
        m.items([_name_of(m, value, name), value], kind="tuple")
        if method.startswith("named")
        else value
        for name, value in samples
    ]
    result = m.items(listed, complete=False)
    result.op = method
    return result
