"""Finding attention on the value graph, by looking both ways from each softmax."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from attnlint.analysis import operations as ops
from attnlint.analysis.graph import Const, Run, Value
from attnlint.analysis.manual.products import Product, matrix_product

_MOST_STEPS = 120
_RELAYOUTS = ops.RESHAPES | ops.PERMUTATIONS | {"rearrange", "unsqueeze", "squeeze"}
_FILLS = frozenset({"masked_fill", "where", "setitem"})
_KEEP_WEIGHTS = ops.CASTS | _RELAYOUTS | _FILLS | {"choice", "dropout", "Dropout", "nan_to_num"}
_KEEP_MASK = ops.CASTS | _RELAYOUTS | {"getitem", "invert"}
_KEEP_SCORES = _KEEP_WEIGHTS | {
    *("add", "sub", "mul", "div", "clamp", "clamp_min", "clamp_max", "tanh", "getitem", "pad"),
    *("tril", "triu"),
}


@dataclass(frozen=True, eq=False)
class Softmax:
    """A softmax, with what leads up to it and what becomes of its result."""

    value: Value

    @cached_property
    def scores(self) -> list[Value]:
        """Each state of the scores, and each term of them, from the softmax backwards."""
        found = [self.value.source] if self.value.source else []
        for state in found:
            if len(found) < _MOST_STEPS:
                found += [earlier for earlier in earlier_scores(state) if earlier not in found]
        return found

    @cached_property
    def products(self) -> list[Product]:
        """The products of queries and keys."""
        return [product for state in self.scores if (product := matrix_product(state))]

    @cached_property
    def weights(self) -> list[Value]:
        """Each state of the weights, from the softmax on."""
        found = [self.value]
        for state in found:
            if len(found) < _MOST_STEPS:
                later = dict.fromkeys(u for u in state.users if _carries_weights(u, state))
                found += [user for user in later if user not in found]
        return found

    @cached_property
    def mixes(self) -> list[tuple[Product, Value]]:
        """The matrix products with the values, each with its operand that is the weights."""
        return [
            (product, state)
            for state in self.weights
            for user in _users_past_lists(state)
            if (product := matrix_product(user)) and state in (product.left, product.right)
        ]

    @cached_property
    def weightings(self) -> list[tuple[Product, Value]]:
        """The same for elementwise products, as in `(weights * values).sum(1)`."""
        return [
            (Product(user, *user.inputs()), state)
            for state in self.weights
            for user in state.users
            if user.op == "mul" and len(user.inputs()) == 2
            if not any(isinstance(operand, Const) for operand in user.inputs())
        ]

    @property
    def fills(self) -> list[Value]:
        """The `masked_fill` calls on the scores."""
        return [state for state in self.scores if state.op == "masked_fill"]

    @property
    def is_renormalised(self) -> bool:
        users = (user for state in self.weights for user in state.users)
        return any(user.op in ("sum", "normalize", "div") for user in users)

    @property
    def is_attention(self) -> bool:
        """Whether it turns dot products into the weights of another product."""
        return bool(self.products and self.mixes)


def softmaxes(run: Run) -> dict[Value, Softmax]:
    return {value: Softmax(value) for value in run.values if value.op == "softmax"}


def earlier_scores(state: Value) -> Iterator[Value]:
    """The operands of a step that may be the scores before that step."""
    if state.op == "baddbmm" and state.source:
        yield state.source
    if ops.kind_of(state) not in _KEEP_SCORES or state.from_constructor:
        return
    operands = state.inputs()
    if state.op == "where":
        operands = operands[1:]
    elif state.op not in ("choice", "add", "mul"):
        operands = operands[:1]
    yield from (operand for operand in operands if not isinstance(operand, Const))


def _carries_weights(user: Value, weights: Value) -> bool:
    if user.op == "where":
        return weights in user.inputs()[1:]
    if user.op == "mul":
        return any(map(is_mask, user.inputs()))
    return ops.kind_of(user) in _KEEP_WEIGHTS and (user.op == "choice" or user.source is weights)


def is_mask(value: Value) -> bool:
    while not any("mask" in name.lower() for name in value.names()):
        if value.source is None or value.op not in _KEEP_MASK:
            return value.op in ops.COMPARISONS | {"tril", "triu"}
        value = value.source
    return True


def _users_past_lists(value: Value) -> Iterator[Value]:
    """`einsum` also takes its operands as a list."""
    for user in value.users:
        yield from user.users if user.op == "items" else [user]
