"""A module's `batch_first` flag, and the layout that the evidence gives its input."""

from collections.abc import Iterator
from typing import NamedTuple

from attnlint.analysis.conditions import Facts, constant, options
from attnlint.analysis.evidence import Reason, Strength
from attnlint.analysis.graph import AttentionCall, Const, Constructor, Instance, Operation, Value
from attnlint.analysis.shapes.axes import Axis, Claim, Shape
from attnlint.analysis.shapes.table import Shapes
from attnlint.analysis.signatures import DECODER, ENCODER, FUNCTIONAL, LAYERS, MHA, RECURRENT, SDPA


class Flag(NamedTuple):
    batch_first: bool
    constructor: Constructor | None
    """The call whose argument, or lack of one, decides it. None if there is no such call."""

    @property
    def explicit(self) -> bool:
        return self.constructor is None or "batch_first" in self.constructor.named


class Layout(NamedTuple):
    batch_first: bool
    strength: Strength
    reasons: tuple[Reason, ...]


def attention_parts(module: Value | None, facts: Facts) -> Iterator[Value]:
    """The modules inside a Layer that read `batch_first`, or the module itself."""
    for option in options(module, facts) if module else ():
        if not isinstance(option, Instance) or option.kind in (MHA, *RECURRENT):
            yield option
        elif option.contents:
            for layer in option.contents.inputs():
                yield from attention_parts(layer, facts)
        else:
            names = ("self_attn", "multihead_attn", "layers", "encoder", "decoder")
            parts = [option.attributes[name] for name in names if name in option.attributes]
            yield from (
                (p for part in parts for p in attention_parts(part, facts)) if parts else [option]
            )


def flag_of(module: Value, facts: Facts) -> Flag | None:
    """The flag of one MHA or RNN."""
    if not isinstance(module, Instance) or "batch_first" not in module.attributes:
        return None
    settings = list(options(module.attributes["batch_first"], facts))
    if len(settings) != 1 or not isinstance(setting := settings[0], Const):
        return None
    constructor = module.constructor
    if constructor:
        given = constructor.named.get("batch_first")
        decides = given.value is setting if given else setting.node is constructor.node
        constructor = constructor if decides else None
    return Flag(bool(setting.value), constructor)


def flags_of(call: Operation) -> list[Flag | None]:
    """The flags of all the modules that a call of MHA, a Layer or an RNN goes through."""
    if isinstance(call, AttentionCall) and call.kind in (FUNCTIONAL, SDPA):
        return [Flag(False, None) if call.kind == FUNCTIONAL else None]
    facts = call.guard.facts
    return [flag_of(part, facts) for part in attention_parts(call.callee, facts)]


def declared_flags(module: Value | None, facts: Facts) -> Iterator[Flag]:
    """What the constructors of a Layer, or of a stack's layers, say, whatever was swapped in."""
    for option in options(module, facts) if module else ():
        if not isinstance(option, Instance):
            continue
        if option.kind in (ENCODER, DECODER):
            yield from declared_flags(option.attributes.get("layers"), facts)
        for layer in option.contents.inputs() if option.contents else ():
            yield from declared_flags(layer, facts)
        built = option.constructor
        if built and option.kind in LAYERS and (given := built.named.get("batch_first")):
            yield from [Flag(True, built)] if constant(given.value) is True else []


def flag_settings(call: Operation) -> list[Value]:
    """The values that the flags of a call's modules were set to."""
    parts = attention_parts(call.callee, call.guard.facts)
    return [p.attributes.get("batch_first", p) if isinstance(p, Instance) else p for p in parts]


def agreed_flag(call: Operation) -> Flag | None:
    flags = flags_of(call)
    agree = len({flag.batch_first if flag else None for flag in flags}) == 1
    return flags[0] if agree else None


def _claims(shapes: Shapes, axis: Axis) -> Iterator[Claim]:
    """An axis into which the batch was merged still keeps samples apart."""
    root = axis.root
    inherited = [c for part in root.parts for c in _claims(shapes, part) if c.role == "batch"]
    yield from inherited
    yield from (claim for claim in shapes.claims(root) if claim.role == "batch" or not inherited)


def layout_of(
    shapes: Shapes, shape: Shape | None, exactly: Strength | None = None
) -> Layout | None:
    """Which of the first two axes holds the batch, if the strongest evidence is of one mind."""
    if shape is None or len(shape) != 3 or shape[0] is shape[1]:
        return None
    claims = [(index == 0, claim) for index in (0, 1) for claim in _claims(shapes, shape[index])]
    votes = [
        (first, c) for first, c in claims if c.role == "batch" and exactly in (None, c.strength)
    ]
    if not votes:
        return None
    strength = max(claim.strength for _, claim in votes)
    sides = {first for first, claim in votes if claim.strength == strength}
    batch_first = sides.pop()
    denied = any(
        f == batch_first and c.role != "batch" and c.strength >= strength for f, c in claims
    )
    if sides or denied:
        return None
    backing = sorted((c for f, c in votes if f == batch_first), key=lambda c: -c.strength)
    reasons = {claim.reason.node: claim.reason for claim in backing}
    return Layout(batch_first, strength, tuple(reasons.values())[:2])
