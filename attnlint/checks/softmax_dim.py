"""ATN603: a softmax over another axis than the one that the next product sums over."""

from collections.abc import Iterator, Sequence

from attnlint.analysis import operations as ops
from attnlint.analysis.callers import Visit
from attnlint.analysis.evidence import Reason
from attnlint.analysis.facts import Facts
from attnlint.analysis.graph import Instance, Value
from attnlint.analysis.manual.finder import Softmax
from attnlint.analysis.manual.normalised_axis import (
    has_one_score,
    normalised_position,
    summed_positions,
)
from attnlint.analysis.manual.products import summing_axis
from attnlint.analysis.masks.forms import is_batch
from attnlint.analysis.sites import FileFacts
from attnlint.checks.reporting import code_of, finding, fix_from, is_literal
from attnlint.findings import Edit, Finding


def wrong_softmax_dim(file: FileFacts) -> Iterator[Finding]:
    for site in file.sites(file.softmax_runs, lambda facts: facts.softmaxes):
        visits = site.contexts(_is_settled)
        wanted = [key_position(visit.facts, visit.value) for visit in visits]
        faulty = [(visit, dim) for visit, dim in zip(visits, wanted, strict=True) if dim]
        if not faulty:
            continue
        visit, dim = faulty[0]
        softmax = visit.facts.softmaxes[visit.value]
        product = [*softmax.mixes, *softmax.weightings][0][0]
        edits = _set_dim(visit, dim) if len(set(wanted)) == 1 else None
        yield finding(
            "wrong-softmax-dim",
            visit.value,
            f"the softmax is not over axis {dim}, which the product with the values sums over",
            "the weights of a query do not sum to 1, so its output is no average of the values",
            [Reason.at(product.value, "`{code}` applies the weights")],
            fix_from("unsafe", f"pass `dim={dim}`", edits),
            f"take the softmax with `dim={dim}`",
        )


def _is_settled(visit: Visit[Value]) -> bool:
    """Only a `dim` that counts from the front, on scores of unknown rank, hangs on the callers."""
    softmax, dim = visit.facts.softmaxes[visit.value], ops.axis_argument(visit.value)
    if not softmax.is_attention or (dim is not None and dim.op):
        return True
    return normalised_position(visit.facts.shapes, visit.value) is not None


def key_position(facts: Facts, value: Value) -> int | None:
    """The axis that a softmax should run over, if it runs over another."""
    softmax = facts.softmaxes[value]
    if not softmax.mixes and not softmax.weightings:
        return None
    shapes = facts.shapes
    if has_one_score(shapes, value) and not shapes.of(value):  # a scorer of unknown rank
        pooled = {summing_axis(product) for product, _ in softmax.weightings}
        return 1 if pooled == {1} else None
    position, summed = normalised_position(shapes, value), summed_positions(shapes, softmax)
    if position is None or len(summed) != 1 or (wanted := summed.pop()) in (None, position):
        return None
    if has_one_score(shapes, value):
        shape = shapes.of(value)
        return wanted if wanted and shape and not shape[wanted].is_one else None
    attends = softmax.is_attention or _spans_samples(facts, softmax, position)
    return wanted if attends and not _is_deliberate(facts, softmax) else None


def _spans_samples(facts: Facts, softmax: Softmax, position: int) -> bool:
    """Whether pooling weights, whatever scored them, are normalised over the batch."""
    shape = facts.shapes.of(softmax.value)
    if not shape or -position > len(shape):
        return False
    axis = shape[position]
    stacks = (facts.shapes.of(mix.value) for mix, _ in softmax.mixes if mix.value.op == "bmm")
    return is_batch(facts.shapes, axis) or any(s and s[0] is axis for s in stacks)


def _is_deliberate(facts: Facts, softmax: Softmax) -> bool:
    """Slots, clusters and co-attention let the queries compete, and show it in other ways too."""
    shapes = facts.shapes
    operands = [operand for product in softmax.products for operand in product[1:]]
    operands += [product.other(weights) for product, weights in softmax.mixes]
    if any(operand in shapes.static or operand.from_constructor for operand in operands):
        return True
    if any(product.other(weights).op == "softmax" for product, weights in softmax.mixes):
        return True  # the steps of a random walk
    if softmax.is_renormalised or any(state.op in ops.PERMUTATIONS for state in softmax.weights):
        return True
    sharing = [
        other for other in facts.softmaxes.values() if set(other.products) & set(softmax.products)
    ]
    return len({normalised_position(shapes, other.value) for other in sharing}) > 1


def _set_dim(visit: Visit[Value], dim: int) -> Sequence[Edit] | None:
    value, facts = visit.value, visit.facts
    module = getattr(value, "callee", None)
    if isinstance(module, Instance) and (built := module.constructor):
        sharing = [v for v in facts.softmaxes if getattr(v, "callee", None) is module]
        if any(key_position(facts, other) != dim for other in sharing):
            return None
        frame, node, given = built.frame, built.node, built.arguments.operand(0, "dim")
    else:
        frame, node, given = value.frame, value.node, value.arguments.operand(1, "dim", "axis")
    if given and not (is_literal(given) or given.value.op == "neg"):
        return None
    return code_of(frame).set_argument(node, given.node if given else None, "dim", str(dim))
