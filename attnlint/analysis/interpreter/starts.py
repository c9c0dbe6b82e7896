"""The interpreter as a whole, and how a run starts from a definition that nobody calls."""

import re
from collections.abc import Sequence

from attnlint.analysis.conditions import options
from attnlint.analysis.graph import Arguments, Class, Frame, Function, Instance, Run, Value
from attnlint.analysis.interpreter import calls, classes, expressions, namespaces, statements
from attnlint.analysis.interpreter.attributes import attribute
from attnlint.analysis.interpreter.machine import Machine
from attnlint.analysis.interpreter.torch_modules import submodules
from attnlint.analysis.signatures import ATTENTION_MODULES
from attnlint.analysis.vocabulary import calls_attention, length, names_module, own_attributes
from attnlint.findings import FileError
from attnlint.project.bindings import bound_names
from attnlint.project.modules import Project
from attnlint.project.outline import Definition, Outline

_LONGEST_INHERITED = 2000
_SPEAKS_OF_MASK = re.compile(r"mask|pad")
_ONLY_IMPORTS = re.compile(r"(?:import|from)\b[^;]*")


class _Interpreter(Machine):
    evaluate = expressions.evaluate
    execute = statements.execute
    assign = statements.assign
    call = calls.call
    global_value = namespaces.global_value

    def start(self, callee: Value) -> Value:
        return calls.call(self, callee, Arguments(), starting=True)


def interpret(
    project: Project,
    start: Definition,
    focus: Definition | None,
    through: frozenset[Definition],
    traced: bool = False,
) -> Run:
    """Run a top-level class or function, or, from a file's first statement, its whole script.

    A class is built, and then its methods that touch attention are run, or else only `focus`.
    """
    m = _Interpreter(project, Run(start, through, trace=[] if traced else None))
    if start.kind == "statement":
        _run_script(m, start.outline)
    elif isinstance(value := namespaces.defined(m, start), Class):
        m.node = start.node  # what a subclass of Sequential does has no call to stand on
        _run_class(m, value, focus)
    else:
        built = m.start(value)
        if focus is None:
            _try_out(m, built)
    _run_leftovers(m)
    return m.run


def meanings(project: Project, user: Definition, name: str) -> list[Definition]:
    """The definitions that a global name may stand for in the file of `user`."""
    try:
        found = _Interpreter(project, Run(user)).global_value(user.outline, name)
    except FileError:
        return []
    candidates = options(found, {}) if found else ()
    return [c.definition for c in candidates if isinstance(c, Class | Function)]


def _run_script(m: Machine, outline: Outline) -> None:
    variables: dict[str, Value] = {}
    for definition in outline.definitions:
        if definition.kind != "statement":
            variables[definition.name or ""] = namespaces.defined(m, definition)
        elif not _ONLY_IMPORTS.fullmatch(definition.code):
            m.frame = m.script = Frame(definition, variables)
            m.run.frames.append(m.frame)
            _run_statement(m, definition)
            variables = m.frame.variables


def _run_statement(m: Machine, definition: Definition) -> None:
    """A broken cell or statement counts only if it is about attention."""
    try:
        node = definition.node
    except FileError:
        if calls_attention(definition.code):
            raise
        m.frame.variables.update(dict.fromkeys(bound_names(definition.code), m.unknown()))
    else:
        m.execute(node)


def _try_out(m: Machine, built: Value) -> None:
    """Call the model that a builder returns, and then the parts that it handed attention to."""
    given = m.main - m.run.through
    parts = [i for i in reversed(m.run.instances) if i.cls and i.cls.definition in given]
    for model in (built, *parts):
        unused = isinstance(model, Instance) and not model.called
        if (
            unused
            and getattr(model, "kind", "") not in ATTENTION_MODULES
            and _holds_attention(m, model)
        ):
            m.frame, m.node = Frame(model.frame.definition), model.node
            m.start(model)


def _run_class(m: Machine, cls: Class, focus: Definition | None) -> None:
    instance = m.start(cls)
    if not isinstance(instance, Instance):
        return
    methods = [method for method in classes.methods(m, cls) if method.name != "__init__"]
    wanted = (
        [d for d in methods if d is focus] if focus else _touching_attention(m, instance, methods)
    )
    # Callers first, so that a helper is seen with its real arguments rather than with unknowns.
    called = {name for d in wanted for name in d.scan(own_attributes) if name != d.name}
    wanted.sort(key=lambda d: (d.name not in ("forward", "__call__"), d.name in called, d.start))
    if instance.kind == "Sequential" and not focus and not classes.member(m, cls, "forward"):
        _try_out(m, instance)
    for method in wanted:
        if not _has_run(m, method):
            instance.called = True
            m.start(attribute(m, instance, method.name or ""))


def _touching_attention(
    m: Machine, instance: Instance, methods: Sequence[Definition]
) -> list[Definition]:
    words = {name for name, value in instance.attributes.items() if _holds_attention(m, value)}
    # Other attention in a caller, or a softmax over classes, has a run of its own.
    attends = names_module if m.is_auxiliary else calls_attention
    if m.is_auxiliary:
        methods = [
            d
            for d in methods
            if d.parent in m.main
            or d.name in ("forward", "__call__")
            or d.scan(length) <= _LONGEST_INHERITED
        ]
    wanted: list[Definition] = []
    while more := [
        method
        for method in methods
        if method not in wanted
        and (
            method.name in ("forward", "__call__")
            or (method.parent in m.main and method.scan(attends))
            or not words.isdisjoint(method.scan(own_attributes))
            or ("self(" in method.code and _SPEAKS_OF_MASK.search(method.text))
        )
    ]:
        wanted += more
        words |= {method.name or "" for method in more}
    return wanted


def _holds_attention(m: Machine, value: Value) -> bool:
    return any(
        module.kind in ATTENTION_MODULES or (module.cls and module.cls.definition in m.main)
        for _, module in submodules(value)
    )


def _has_run(m: Machine, definition: Definition) -> bool:
    return any(frame.definition is definition for frame in m.run.frames)


def _run_leftovers(m: Machine) -> None:
    """Start the classes and closures that the starting definition holds but did not use."""
    start = m.run.start
    for member in start.members:
        if member.kind == "class" and calls_attention(member.code):
            m.main.add(member)
            _run_class(m, Class(member.name or "", member), None)
    entered = {frame.function for frame in m.run.frames}
    for value in m.nested[:]:
        home = value.definition.parent or value.definition
        in_script = start.kind == home.kind == "statement" and home.outline is start.outline
        if home is not start and not in_script:
            continue
        if isinstance(value, Class):
            if not any(i.cls is value and i.called for i in m.run.instances):
                m.start(m.start(value))
        elif not value.owner and value not in entered:
            m.start(value)
