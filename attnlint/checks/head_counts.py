"""ATN503: a width that the number of heads does not divide."""

from collections.abc import Iterator
from itertools import islice

from attnlint.analysis.callers import Visit
from attnlint.analysis.evidence import Reason
from attnlint.analysis.graph import Constructor, Instance, Value
from attnlint.analysis.settings import default_number
from attnlint.analysis.signatures import (
    BUILT_FROM_SIZES,
    CONSTRUCTORS,
    TRANSFORMER,
)
from attnlint.analysis.sites import FileFacts, Site
from attnlint.analysis.uses import may_come_from_callers
from attnlint.analysis.vocabulary import length
from attnlint.checks.bad_calls import built_here, constructor_place
from attnlint.checks.reporting import finding
from attnlint.findings import Finding
from attnlint.project.outline import Definition

_TRANSFORMER_DEFAULTS = (512, 8)
_LONGEST_CALLER = 2000
_BUDGET = 250
"""This fault raises at once, so it is worth only a short search."""


def heads_do_not_divide(file: FileFacts) -> Iterator[Finding]:
    sites: dict[object, Site[Instance]] = {}
    for facts, module, built in built_here(file):
        if built.kind in BUILT_FROM_SIZES:
            site = sites.setdefault(module.node, Site(file.analyzer, module.frame, module.node))
            site.visits.append(Visit(module, facts))
    for site in sites.values():
        visits = site.contexts(lambda visit: not _hangs_on_callers(visit.value), _is_short, _BUDGET)
        found = (_check(file, visit.value, by_default=visit.from_outside) for visit in visits)
        yield from islice(filter(None, found), 1)


def _is_short(caller: Definition) -> bool:
    return caller.scan(length) <= _LONGEST_CALLER


def _sizes(constructor: Constructor) -> list[Value | None]:
    """The width and the number of heads."""
    given = (constructor.named.get(name) for name in CONSTRUCTORS[constructor.kind][:2])
    return [operand.value if operand else None for operand in given]


def _hangs_on_callers(module: Instance) -> bool:
    sizes = _sizes(module.constructor) if module.constructor else []
    return any(size and may_come_from_callers(size) for size in sizes)


def _check(file: FileFacts, module: Instance, by_default: bool) -> Finding | None:
    constructor = module.constructor
    if constructor is None or constructor.kind not in BUILT_FROM_SIZES:
        return None  # for other callers, the same call may build another class
    if "raises" in constructor.frame.definition.words:
        return None
    sizes, arguments = _sizes(constructor), constructor.arguments
    numbers = [default_number(file.analyzer, size, by_default) for size in sizes]
    if constructor.kind == TRANSFORMER:
        if arguments.more_keywords or arguments.more_positional:
            return None
        if "custom_encoder" in constructor.named and "custom_decoder" in constructor.named:
            return None
        numbers = [numbers[i] if sizes[i] else _TRANSFORMER_DEFAULTS[i] for i in (0, 1)]
    width, heads = numbers
    if not width or not heads or heads < 0 or width < 0 or width % heads == 0:
        return None
    # Under a condition, numbers from elsewhere may be those of a model that has no attention.
    is_conditional = any(fact.op != "repeats" for fact in module.guard.facts)
    if is_conditional and (
        by_default or any(s and s.frame is not constructor.frame for s in sizes)
    ):
        return None
    reasons = [
        Reason.at(size, f"the {what} {number} comes from `{{code}}`")
        for size, number, what in zip(sizes, numbers, ("width", "head count"), strict=True)
        if size and (size.frame is not constructor.frame or size.bindings)
    ]
    return finding(
        "heads-do-not-divide",
        constructor_place(constructor),
        f"a width of {width} cannot be shared among {heads} heads",
        "the constructor raises",
        reasons,
        advice="choose a number of heads that divides the width",
    )
