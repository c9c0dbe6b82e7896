"""Names at the top of a file, and imports. Each is resolved when it is first read."""

import builtins
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import libcst as cst

from attnlint.analysis.graph import Class, Deferred, External, Function, ProjectModule, Value
from attnlint.analysis.interpreter.classes import run_apart
from attnlint.analysis.interpreter.following import is_worth_running
from attnlint.analysis.interpreter.machine import Machine
from attnlint.analysis.signatures import CALLS, CONSTRUCTORS, canonical
from attnlint.analysis.vocabulary import STAR_IMPORT
from attnlint.findings import FileError
from attnlint.project.outline import Definition, Outline

BUILTINS = frozenset(dir(builtins))
_ALWAYS_OUTSIDE = frozenset({"torch", "einops", "numpy", "math", "typing", "copy", "functools"})
_USUAL_NAMES = {"torch": "torch", "nn": "torch.nn", "F": "torch.nn.functional"}
_SCRIPT_BLOCK = re.compile(r"(?:for|while|with|async)\b|if\s+__name__")
_GLOBAL = re.compile(r"global\s([\w ,\t]+)")
_FEW_STAR_IMPORTS = 100


def resolved(value: Value) -> Value:
    return value.resolve() if type(value) is Deferred else value


def defined(m: Machine, definition: Definition) -> Value:
    """The function or class of a top-level definition, without parsing it."""
    make = Class if definition.kind == "class" else Function
    return m.once(definition, lambda: make(definition.name or "", definition))


def global_value(m: Machine, outline: Outline, name: str) -> Value | None:
    script = m.script
    if script and script.definition.outline is outline and name in script.variables:
        return resolved(script.variables[name])
    key = outline, name
    if (value := m.memo.get(key)) is None:
        m.memo[key] = _MISSING  # ends an import cycle
        value = _bound_in(m, outline, name) or _star_imported(m, outline, name) or _MISSING
        m.memo[key] = value
    return None if value is _MISSING else value


_MISSING = Value()


def _bound_in(m: Machine, outline: Outline, name: str) -> Value | None:
    binders = outline.binders(name)
    last_definition = max((i for i, d in enumerate(binders) if d.kind != "statement"), default=0)
    value = None
    for binder in binders[last_definition:]:
        if binder.kind != "statement":
            value = defined(m, binder)
        elif _SCRIPT_BLOCK.match(binder.code) or not is_worth_running(binder):
            value = m.unknown() if value is None or not value.structured else value
        else:
            variables = run_apart(m, binder, {name: value} if value else {}).variables
            value = resolved(variables[name]) if name in variables else None
    if (
        value
        and not value.structured
        and any(name in names.split() for names in _declared_global(outline))
    ):
        return m.unknown()
    return value


def _declared_global(outline: Outline) -> Iterator[str]:
    for unit in outline.units_mentioning("global"):
        yield from (names.replace(",", " ") for names in _GLOBAL.findall(unit.code))


def imported_by_class_header(m: Machine, definition: Definition, name: str) -> Value | None:
    """In `class Linear(Linear)`, the base is what the name meant before the class."""
    earlier = [d for d in definition.outline.binders(name) if d.start < definition.start]
    if not earlier:
        return None
    if earlier[-1].kind != "statement":
        return defined(m, earlier[-1])
    found = run_apart(m, earlier[-1], {}).variables.get(name)
    return resolved(found) if found else None


def _star_imported(m: Machine, outline: Outline, name: str) -> Value | None:
    if name in BUILTINS:
        return None
    outside = []
    stars = [s for d in reversed(outline.star_imports) for s in d.scan(STAR_IMPORT.findall)]
    if len(stars) > _FEW_STAR_IMPORTS:  # a hub: follow only the ways to files that hold the name
        parts = {p for file in m.project.files_mentioning(name) for p in (*file.parts, file.stem)}
        stars = [star for star in stars if star[1].rpartition(".")[2] in parts]
    for dots, dotted in stars:
        module = _module(m, outline.source.path, dotted, len(dots))
        if isinstance(module, External):
            outside.append(module.name)
        elif isinstance(module, ProjectModule) and (found := _defined_in(m, module, name)):
            return found
    if outside and name in _USUAL_NAMES:
        return External(_USUAL_NAMES[name])
    for package in outside:
        if package.startswith("torch.nn") and (name in CALLS or name in CONSTRUCTORS):
            return External(canonical(f"{package}.{name}"))
    return None


def _module(m: Machine, importer: Path, name: str, level: int) -> Value:
    if level or name.partition(".")[0] not in _ALWAYS_OUTSIDE:
        if path := m.project.find_module(importer, name, level):
            return ProjectModule(path)
        if level:
            return m.unknown()
    return m.external(name)


def _defined_in(m: Machine, module: ProjectModule, name: str) -> Value | None:
    if module.path.suffix != ".py":
        return None
    try:
        return global_value(m, m.project.outline(module.path), name)
    except FileError:  # that file's own lint reports it
        return None


def module_attribute(m: Machine, module: ProjectModule, name: str) -> Value | None:
    if module.path.suffix == ".py" and module.path.name != "__init__.py":
        return _defined_in(m, module, name)
    inside = module.path if module.path.suffix == ".py" else module.path / "__init__.py"
    path = m.project.find_module(inside, name, 1)
    # A star import rebinds a submodule's name only if the submodule defines that name too.
    if path and not (_binds(m, module.path, name) or _binds(m, path, name)):
        return ProjectModule(path)
    return _defined_in(m, module, name) or (ProjectModule(path) if path else None)


def _binds(m: Machine, path: Path, name: str) -> bool:
    try:
        return path.suffix == ".py" and bool(m.project.outline(path).binders(name))
    except FileError:
        return False


def dotted_name(node: cst.BaseExpression | None) -> str:
    if type(node) is cst.Attribute:
        return f"{dotted_name(node.value)}.{node.attr.value}"
    return node.value if type(node) is cst.Name else ""


def run_import(m: Machine, node: cst.Import | cst.ImportFrom) -> bool:
    if isinstance(node.names, cst.ImportStar):
        return True
    importer = m.frame.definition.outline.source.path
    for alias in node.names:
        name = dotted_name(alias.name)
        local = dotted_name(alias.asname.name) if alias.asname else name.partition(".")[0]
        imported = name if alias.asname else local
        m.frame.variables[local] = Deferred(partial(_imported, m, importer, node, imported))
    return True


def _imported(m: Machine, importer: Path, node: cst.Import | cst.ImportFrom, name: str) -> Value:
    if isinstance(node, cst.Import):
        return _module(m, importer, name, 0)
    module = _module(m, importer, dotted_name(node.module), len(node.relative))
    if isinstance(module, External):
        return m.external(canonical(f"{module.name}.{name}"))
    found = module_attribute(m, module, name) if isinstance(module, ProjectModule) else None
    return found or m.unknown()
