"""Which definitions to start from, found by text: those that can hold an MHA or a Layer."""

import re
from collections.abc import Iterator
from pathlib import Path

from attnlint.analysis.analyzer import Analyzer, top_of
from attnlint.analysis.survey import TORCH_NAMES, carried_units, files_naming_attention
from attnlint.analysis.vocabulary import builds_module, names_module
from attnlint.findings import FileError
from attnlint.project.bindings import bound_names
from attnlint.project.modules import Project
from attnlint.project.outline import Definition, Outline

_IMPORT = re.compile(r"(?:from|import)\b|(?:if|try)\b[^(]*\bimport\b")
_STORED = re.compile(r"self\s*\.\s*(\w+)\s*(?::[^=\n]*)?=")
_CALLED_ON_OTHERS = re.compile(r"\.(?<!self\.)\s*(\w+)\s*\(")
_NAME = "|".join(sorted(TORCH_NAMES, key=len, reverse=True))
_HANDED_ON = re.compile(
    r"(?:\w\s*\(|,|^\s*\w+\s*=)\s*(?:\w+\s*=\s*)?[\w.]*MultiheadAttention\s*\("  # not to `self.x`
    rf"|[(,]\s*\w+\s*=\s*[\w.]*(?:{_NAME})\b"  # as a keyword argument
    r"|^\s*\w+\s*=\s*[\w.]*Transformer(?:Encoder|Decoder)?\s*\(",  # in a local
    re.MULTILINE,
)
_DEFAULT_CLASS = re.compile(rf"= *nn\.(?:{_NAME})\s*[,)]")
"""A parameter that is torch's class, unless the class's users pass another."""
_CARRIER_HOPS = 3
_HOLDER_HOPS = 4


def naming_units(outline: Outline) -> list[Definition]:
    """The units of a file that name torch's attention classes, directly or by an alias."""
    units: list[Definition] = []
    for word in TORCH_NAMES:
        if mentions := outline.units_mentioning(word):
            own = any(not _from_torch(binder) for binder in outline.binders(word))
            qualified = re.compile(rf"\b(?:nn|F|functional|activation|transformer)\s*\.\s*{word}\b")
            units += (u for u in mentions if not own or qualified.search(u.code))
    aliases = [
        name
        for unit in units
        if unit.kind == "statement" and not unit.parent
        for name in _aliases(unit)
    ]
    units += (unit for alias in aliases for unit in outline.units_mentioning(alias))
    uses = (unit for unit in dict.fromkeys(units) if unit.parent or not _IMPORT.match(unit.code))
    return [unit for unit in uses if builds_module(unit.code) or not names_module(unit.code)]


def _from_torch(binder: Definition) -> bool:
    return binder.kind == "statement" and ("torch" in binder.code or "nn." in binder.code)


def _aliases(statement: Definition) -> list[str]:
    if _IMPORT.match(statement.code):
        return re.findall(rf"(?:{_NAME})\s+as\s+(\w+)", statement.code)
    return list(bound_names(statement.code)) if re.match(r"\w+\s*[:=]", statement.code) else []


def starts_for(analyzer: Analyzer, outline: Outline) -> list[Definition]:
    """The units whose runs visit every MHA and Layer call in a file."""
    project = analyzer.project
    places = project.note(carried_units, outline.source.path)
    carried = (project.outline(Path(file)).unit_at(start) for file, start in places)
    return list(dict.fromkeys([*naming_units(outline), *filter(None, carried)]))


def holders(analyzer: Analyzer) -> frozenset[Definition]:
    """The top-level definitions that may build an MHA, themselves or through others."""

    def find() -> frozenset[Definition]:
        found = newest = {top_of(seed) for seed in _seeds(analyzer)}
        for _ in range(_HOLDER_HOPS):
            makers = (top for top in newest if top.kind == "class" or "return" in top.words)
            users = (user for top in makers for user in analyzer.calling_units(top))
            newest = {top_of(user) for user in users} - found
            found = found | newest
        return frozenset(found)

    return analyzer.project.remember("holders", find)


def _seeds(analyzer: Analyzer) -> list[Definition]:
    def find() -> list[Definition]:
        outlines = analyzer.outlines(files_naming_attention(analyzer.project))
        return [unit for outline in outlines for unit in naming_units(outline)]

    return analyzer.project.remember("seeds", find)


def units_reached(project: Project) -> dict[Path, list[Definition]]:
    """For each file, the units that get attention modules without naming them."""
    analyzer = Analyzer(project)
    reach: dict[Path, list[Definition]] = {}
    for seed in _seeds(analyzer):
        for unit in _receivers(analyzer, seed, _CARRIER_HOPS):
            reach.setdefault(unit.outline.source.path, []).append(unit)
        if _HANDED_ON.search(seed.code) and not analyzer.is_test(seed.outline.source.path):
            for path in _files_called_in(analyzer, seed):
                reach.setdefault(path, []).append(seed)
    return reach


def _receivers(analyzer: Analyzer, unit: Definition, hops: int) -> Iterator[Definition]:
    """The callers of a factory or of an MHA subclass, and the heirs of a class that holds one."""
    top = top_of(unit)
    if (
        not hops
        or top.kind == "statement"
        or (top.kind == "function" and "return" not in top.words)
    ):
        return
    is_factory = top.kind == "function" or unit is top or _DEFAULT_CLASS.search(unit.code)
    stored = set(_STORED.findall(unit.code))
    for user in analyzer.users(top):
        inherits = user.kind == "class"
        if is_factory:
            yield user
            if inherits or not user.parent or user.name == "__init__":
                yield from _receivers(analyzer, user, hops - 1)
        elif inherits:
            yield from _heirs(analyzer, user, stored | {unit.name or ""} - {"__init__"}, hops)
        elif user.outline is top.outline:  # `self.block.attn(...)` in the class that owns the block
            owner = top_of(user)
            if not stored.isdisjoint(owner.scan(_CALLED_ON_OTHERS.findall)):
                yield user


def _heirs(
    analyzer: Analyzer, heir: Definition, names: set[str], hops: int
) -> Iterator[Definition]:
    yield from (member for member in heir.members if not names.isdisjoint(member.words))
    for user in analyzer.users(heir) if hops > 1 else ():
        if user.kind == "class":
            yield from _heirs(analyzer, user, names, hops - 1)


def _files_called_in(analyzer: Analyzer, unit: Definition) -> set[Path]:
    """The files of the classes to which a builder hands its attention modules."""
    try:
        run = analyzer.facts_covering(unit).run
    except FileError:
        return set()
    return {call.frame.definition.outline.source.path for call in run.calls}
