"""ATN403 and ATN404: a key that leaves attention nothing to choose, or that is not the value's."""

import re
from collections.abc import Iterator
from itertools import islice

from attnlint.analysis import operations as ops
from attnlint.analysis.callers import Visit
from attnlint.analysis.evidence import Reason
from attnlint.analysis.facts import Facts
from attnlint.analysis.graph import AttentionCall, Const, Input, Items, Value
from attnlint.analysis.layouts import agreed_flag, layout_of
from attnlint.analysis.sequences import ancestors, origins
from attnlint.analysis.shapes.axes import Axis
from attnlint.analysis.signatures import CALLS, DECODER, DECODER_LAYER, SDPA
from attnlint.analysis.sites import FileFacts
from attnlint.checks.candidates import contexts
from attnlint.checks.reporting import argument_name, finding
from attnlint.findings import Finding

_Visit = Visit[AttentionCall]
_Origins = dict[object, Value]
# Text filters for SDPA. The second asks for a key and a value projected from different names.
_MAKES_AXIS_OF_ONE = re.compile(r"unsqueeze\s*\(|None\s*(?:,\s*:\s*)*\]|keepdim|, *1 *,")
_PROJECTS_APART = re.compile(
    r"\.\s*(?:\w*_|w)?k(?:ey)?s?(?:_\w+)?\s*\(\s*(\w+)\s*\)[\s\S]{0,400}?"
    r"\.\s*(?:\w*_|w)?v(?:alue)?s?(?:_\w+)?\s*\(\s*(?!\1\b)\w",
    re.IGNORECASE,
)
_EXTRA_KEYS = ("add_bias_kv", "add_zero_attn", "bias_k", "static_k")
_NAMED_FOR_A_ROLE = re.compile(r"(?:^|_)(?:q?kv?|v|keys?|values?|pos\w*)(?:_|$)", re.IGNORECASE)


def single_token_attention(file: FileFacts) -> Iterator[Finding]:
    for site in (*file.module_sites, *file.sdpa_sites_near(_MAKES_AXIS_OF_ONE)):
        visits = site.contexts(lambda visit: not _callers_set_length(visit))
        if not visits or not all(map(_has_one_key, visits)):
            continue
        call, key = visits[0].value, _key_parameter(visits[0].value)
        yield finding(
            "single-token-attention",
            call,
            f"`{argument_name(call, key)}` is a sequence of length 1",
            "the softmax is always 1, so the query has no effect and nothing is selected",
            _where_length_is_set(visits[0]),
            advice="attend to the sequence before it is pooled, or use `nn.Linear`",
        )


def _key_parameter(call: AttentionCall) -> str:
    """A decoder's own tokens are left out: one query, or a first step, is ordinary."""
    attentions = CALLS[call.kind].attentions
    return attentions[-1 if call.kind in (DECODER, DECODER_LAYER) else 0].key


def key_axis(visit: _Visit, parameter: str) -> Axis | None:
    call = visit.value
    shape = visit.facts.shapes.of(call.value_of(parameter))
    if call.kind == SDPA:
        return shape[-2] if shape and len(shape) > 2 else None
    if not shape or len(shape) != 3 or not (flag := agreed_flag(call)):
        return None
    layout = layout_of(visit.facts.shapes, shape)
    return None if layout and layout.batch_first != flag.batch_first else shape[flag.batch_first]


def _callers_set_length(visit: _Visit) -> bool:
    """Whether the key's sequence axis is that of a parameter."""
    call = visit.value
    if call.kind == SDPA:
        return False
    shapes = visit.facts.shapes
    axis, key = key_axis(visit, _key_parameter(call)), call.value_of(_key_parameter(call))
    if axis is None or axis.is_one:
        return axis is None and agreed_flag(call) is None
    return any(axis in (shapes.of(entry) or ()) for entry in (origins(key) or {}).values())


def _has_one_key(visit: _Visit) -> bool:
    call = visit.value
    axis, key = key_axis(visit, _key_parameter(call)), call.value_of(_key_parameter(call))
    if axis is None or key is None or not axis.is_one:
        return False
    named = call.module.constructor.named if call.module and call.module.constructor else call.named
    extra_keys = (named[name].value for name in _EXTRA_KEYS if name in named)
    if not all(isinstance(given, Const) and not given.value for given in extra_keys):
        return False
    # A sequence that grows in a loop has one token on the first pass only.
    growing = {before for before, after in visit.facts.run.carried if not _is_single(visit, after)}
    links = ancestors(key)
    return links is not None and not any(x in growing or _may_be_longer(visit, x) for x in links)


def _is_single(visit: _Visit, value: Value) -> bool:
    return any(axis.is_one for axis in visit.facts.shapes.of(value) or ())


def _may_be_longer(visit: _Visit, value: Value) -> bool:
    """Whether part of a sum, which may broadcast the axis, or of a list is out of sight."""
    if value.op == "add" and _is_single(visit, value):
        terms = (term for term in value.inputs() if not isinstance(term, Const))
        return not all(visit.facts.shapes.of(term) for term in terms)
    return isinstance(value, Items) and not value.complete


def _where_length_is_set(visit: _Visit) -> list[Reason]:
    key = visit.value.value_of(_key_parameter(visit.value))
    for link in (ancestors(key) if key else None) or ():
        if _is_single(visit, link) and not any(_is_single(visit, v) for v in _tensors_in(link)):
            return [Reason.at(link, "`{code}` has an axis of size 1")]
    return []


def _tensors_in(value: Value) -> list[Value]:
    return [x for v in value.inputs() for x in (v.inputs() if v.op == "items" else [v])]


def key_value_mismatch(file: FileFacts) -> Iterator[Finding]:
    for site in (*file.module_sites, *file.sdpa_sites_near(_PROJECTS_APART)):
        if "value" not in CALLS[site.visits[0].value.kind].data:
            continue
        for visit in contexts(site, lambda visit: _separate_origins(visit) is None):
            if visit.from_outside and (found := _mismatch(visit)):
                yield found
                break
    units = (unit for unit in file.softmax_units if _PROJECTS_APART.search(unit.code))
    for mix in file.sites(file.runs_of(units), _plain_mixes):
        visits = contexts(mix, lambda visit: _own_values(visit) is None)
        found_by_hand = (_own_values(visit) for visit in visits if visit.from_outside)
        yield from islice(filter(None, found_by_hand), 1)


def _plain_mixes(facts: Facts) -> dict[Value, tuple[Value, Value, Value]]:
    """Each `softmax(q @ k) @ v` with its three operands, where no step moves an axis between."""
    return {
        mix.value: (scores.left, scores.right, mix.right)
        for softmax in facts.softmaxes.values()
        if not any(s.op in ops.PERMUTATIONS for s in (*softmax.scores, *softmax.weights))
        for scores in softmax.products
        for mix, weights in softmax.mixes
        if mix.left is weights and {mix.value.op, scores.value.op} <= {"matmul", "bmm"}
    }


def _own_values(visit: Visit[Value]) -> Finding | None:
    """Hand-written cross-attention that takes its values from the queries' sequence."""
    operands = visit.facts.once(_plain_mixes).get(visit.value, ())
    queries, keys, values = map(origins, operands or [None] * 3)
    if not (queries and keys and values) or not keys.keys().isdisjoint(values):
        return None
    if queries.keys() != values.keys() or _has_role(keys):
        return None
    return _report(visit.value, "the key and the value", keys, values)


def _has_role(entries: _Origins) -> bool:
    return any(isinstance(e, Input) and _NAMED_FOR_A_ROLE.search(e.name) for e in entries.values())


def _separate_origins(visit: _Visit) -> tuple[_Origins, _Origins] | None:
    """The inputs behind the key and behind the value, if they have none in common."""
    key, value = visit.value.value_of("key"), visit.value.value_of("value")
    if key is value:
        return None
    keys, values = origins(key), origins(value)
    return (keys, values) if keys and values and keys.keys().isdisjoint(values) else None


def _mismatch(visit: _Visit) -> Finding | None:
    """Two inputs may well be aligned. The slip is that one of the two is the query's."""
    call, separate = visit.value, _separate_origins(visit)
    queries = origins(call.value_of("query"))
    if separate is None or not queries:
        return None
    keys, values = separate
    if queries.keys() not in (keys.keys(), values.keys()):
        return None
    if _has_role(values if queries.keys() == keys.keys() else keys):
        return None
    key, value = (argument_name(call, name) for name in ("key", "value"))
    return _report(call, f"the key `{key}` and the value `{value}`", keys, values)


def _report(at: Value, subject: str, keys: _Origins, values: _Origins) -> Finding:
    return finding(
        "key-value-mismatch",
        at,
        f"{subject} come from different sequences",
        "values are fetched by matching against other items, and unequal lengths raise",
        [
            Reason.at(next(iter(entries.values())), f"the {role} comes from `{{code}}`")
            for role, entries in (("key", keys), ("value", values))
        ],
        advice="take both key and value from the sequence that is attended to",
    )
