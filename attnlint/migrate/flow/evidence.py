"""What the runs prove about one expression, over all its executions."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import libcst as cst

from attnlint.analysis import operations as ops
from attnlint.analysis.conditions import constant, integer, is_none
from attnlint.analysis.facts import Facts
from attnlint.analysis.graph import (
    AttentionCall,
    Const,
    External,
    Function,
    Input,
    Instance,
    Items,
    Operation,
    Value,
)
from attnlint.analysis.signatures import RETURNS_PAIR
from attnlint.migrate.exposure import is_plainly_decorated
from attnlint.migrate.flow.buffers import private_buffers
from attnlint.migrate.flow.ranks import ANY, Rank, ValueRanks, hull, is_layer_part, is_torch
from attnlint.migrate.flow.slots import Sharing
from attnlint.migrate.flow.writes import aliased, written_values
from attnlint.migrate.survey import Seen, Survey

DENSE = frozenset(
    {"Linear", "LazyLinear", "linear", "LayerNorm", "layer_norm", "Embedding", "Mlp", "contiguous"}
)
"""Their result is contiguous, whatever the strides of their operand."""
PROPERTIES = frozenset({"device", "dtype", "ndim", "is_cuda", "requires_grad", "dim", "numel"})
WITH_INDICES = frozenset({"max", "min", "median", "topk", "sort"})
"""Along an axis, they return values and indices."""
# Random draws and per-sample drops land elsewhere after a swap, and the rest are not tensors.
_POSITIONAL = frozenset(
    {"drop_path", "rand_like", "randn_like", "normal", "uniform", "fill", "zero", "copy"}
    | {"astype", "numpy", "from_numpy", "as_tensor", "tensor", "Variable", "Parameter", "Buffer"}
    | {"DropPath", "StochasticDepth"}
)
_MODULES = (ops.POINTWISE_MODULES | ops.FEATURE_MODULES) - _POSITIONAL
_BY_FIRST_OPERAND = ops.CASTS | ops.FILLED_LIKE | {"dropout", "linear", "layer_norm", "rms_norm"}
_SEVERAL = ops.SPLITS | {"pad_packed_sequence"}
_TORCH_FUNCTION = re.compile(r"torch\.(?:nn\.functional\.|linalg\.)?[a-z]\w*")
_ON_AN_AXIS = {"softmax": 1, "log_softmax": 1, "normalize": 2, "glu": 1}
_NEEDS_TENSOR = (ops.TENSOR_RESULTS | {"size"}) - {"eq", "ne", "add", "mul", "setitem", "output"}


class Summary(NamedTuple):
    """An expression that treats all positions of some of its operands alike."""

    data: list[cst.BaseExpression]
    keeps_strides: bool


def operands_of(node: cst.CSTNode) -> list[cst.BaseExpression]:
    if isinstance(node, cst.Call):
        receiver = node.func.value if isinstance(node.func, cst.Attribute) else node.func
        return [receiver, *(argument.value for argument in node.args)]
    if isinstance(node, cst.BinaryOperation):
        return [node.left, node.right]
    if isinstance(node, cst.Comparison):
        return [node.left, *(target.comparator for target in node.comparisons)]
    return [node.expression] if isinstance(node, cst.UnaryOperation) else []


def is_pair(value: Value) -> bool:
    return isinstance(value, AttentionCall) and value.kind in RETURNS_PAIR


def is_collection(value: Value) -> bool:
    if value.op in WITH_INDICES:
        is_paired = value.op in ("topk", "sort") or ops.axis_argument(value) is not None
        return is_paired and is_torch(value)
    if isinstance(value, Instance):  # a named tuple
        return value.contents is not None and not value.kind
    return isinstance(value, Items) or is_pair(value) or value.op in _SEVERAL


def is_tensor(value: Value) -> bool:
    if value.op == "getitem" and value.source:
        return isinstance(value.inputs()[1], Items) or is_tensor(value.source)
    if value.op in ("item", "each") and value.source:
        return value.source.op in _SEVERAL | WITH_INDICES and is_collection(value.source)
    if value.op == "choice":
        return all(map(is_tensor, value.inputs()))
    return value.op in ops.TENSOR_RESULTS and is_torch(value) and not value.structured


def takes_any_strides(call: Operation) -> bool:
    """Unlike code that is out of sight, torch's own functions do not count on contiguity."""
    is_torchs = isinstance(call.callee, External) and _TORCH_FUNCTION.fullmatch(call.callee.name)
    return bool(is_torchs) or is_tensor(call) or ops.is_shape(call)


def _arms(value: Value) -> Iterator[Value]:
    seen, pending = {value}, [value]
    while pending:
        yield (value := pending.pop())
        pending += (arms := [a for a in value.inputs() if a not in seen and value.op == "choice"])
        seen.update(arms)


class Proofs:
    def __init__(self, survey: Survey, runs: Sequence[Facts]) -> None:
        self.survey = survey
        self.ranks = ValueRanks()
        self.written: set[Value] = set()
        """The values whose memory is changed in place, at any time."""
        self._summaries: dict[cst.CSTNode, Summary | None] = {}
        for facts in runs:
            self._take_in(facts)
        self.ranks.learn_from(call for facts in runs for call in facts.run.calls)

    def _take_in(self, facts: Facts) -> None:
        for instance in facts.run.instances:
            if instance.constructor and instance.kind not in ("Sequential", "ModuleList"):
                given = instance.constructor.arguments.operands()
                self.ranks.numbers.update(o.value for o in given if o.value.op in ("input", "attr"))
        for before, after in facts.run.carried:
            if isinstance(before, Const) and not is_none(before) and is_tensor(after):
                self.ranks.unsteady.add(before)
        self.written |= written_values(facts.run, {*private_buffers(facts.run, self.survey)})

    def rank(self, node: cst.CSTNode) -> Rank:
        return hull(self.ranks.of(value) for value in self.survey.options(node)) or ANY

    def are_alike(self, whole: cst.CSTNode, parts: Sequence[cst.CSTNode]) -> bool:
        """Whether `whole` has as many axes as each of `parts` that has more than one."""
        visits = self.survey.values(whole)
        for seen in visits:
            found = [self.survey.during(seen, part) for part in parts]
            origins = {self.ranks.origin(part.value) if part else seen for part in [seen, *found]}
            if len(origins - {None}) > 1:
                return False
        return bool(visits)

    def unit_axes(self, node: cst.CSTNode, rank: int) -> set[int]:
        """The axes that have length 1 in every execution."""
        shapes = [seen.facts.shapes.of(seen.value) or () for seen in self.survey.values(node)]
        if {len(shape) for shape in shapes} != {rank}:
            return set()
        return {axis for axis in range(rank) if all(shape[axis].is_one for shape in shapes)}

    def is_written(self, node: cst.CSTNode) -> bool:
        return any(seen.value in self.written for seen in self.survey.values(node))

    def is_surely_tensor(self, node: cst.CSTNode) -> bool:
        """Whether a transpose of the expression cannot fail where the code now works."""
        visits = self.survey.values(node)
        return bool(visits) and all(
            is_tensor(value) or _is_used_as_tensor(value, seen)
            for seen in visits
            for value in seen.options
        )

    def made_by(self, seen: Seen) -> list[Value]:
        """The values recorded between the last operand of an expression and its result."""
        operands = (self.survey.during(seen, node) for node in operands_of(seen.node))
        start = max((operand.time for operand in operands if operand), default=seen.time)
        return seen.facts.run.values[start : seen.time]

    def summary(self, node: cst.BaseExpression) -> Summary | None:
        if node not in self._summaries:
            self._summaries[node] = self._summarise(node)
        return self._summaries[node]

    def _summarise(self, node: cst.BaseExpression) -> Summary | None:
        if any(argument.star for argument in getattr(node, "args", ())):
            return None
        if not all(_is_followed(self.survey, seen.value) for seen in self.survey.callees(node)):
            return None
        data: set[cst.BaseExpression] = set()
        keeps_strides = False
        for seen in self.survey.values(node):
            given = {o: s.value for o in operands_of(node) if (s := self.survey.during(seen, o))}
            starts = {arm for value in given.values() for arm in _arms(value)}
            reached = self._sources(seen.value, starts)
            if reached is None or not self._only_feed(set(reached), self.made_by(seen)):
                return None
            keeps_strides |= any(reached.values())
            data.update(
                operand
                for operand, value in given.items()
                if is_none(value) or any(arm in reached for arm in _arms(value))
            )
        ordered = [operand for operand in operands_of(node) if operand in data]
        return Summary(ordered, keeps_strides) if ordered else None

    def is_positionwise(self, result: Value, data: Value, made: Sequence[Value]) -> bool:
        return self._sources(result, {data}) is not None and self._only_feed({data}, made)

    def _sources(self, result: Value, starts: set[Value]) -> dict[Value, bool] | None:
        """The operands that a result is made of, each with whether it passes on its strides."""
        reached: dict[Value, bool] = {}
        seen, pending = set(), [(result, True)]
        while pending:
            value, strided = entry = pending.pop()
            if entry in seen or is_none(value):
                continue
            seen.add(entry)
            if value in starts and (not value.structured or value.op == "choice"):
                reached[value] = reached.get(value, False) or strided
            elif (inputs := self.pointwise_inputs(value)) is not None:
                pending += [(part, strided and ops.kind_of(value) not in DENSE) for part in inputs]
            elif (self.ranks.of(value) or ANY).most > 1:
                return None
        return reached

    def _only_feed(self, data: set[Value], made: Sequence[Value]) -> bool:
        """Whether nothing else is done with the data, such as storing it or reading its shape."""
        derived = {arm for value in data for arm in _arms(value) if not isinstance(arm, Const)}
        for value in made:
            touched = derived.intersection(value.inputs())
            if not touched or value.op in ("is_none", "isinstance", "dim") or _is_property(value):
                continue
            inputs = self.pointwise_inputs(value)
            if inputs is None or not (touched <= set(inputs) or value.op in ops.CASTS):
                return False
            derived.add(value)
        return True

    def pointwise_inputs(self, value: Value) -> Sequence[Value] | None:
        """The operands of an operation that treats all axes but the last alike."""
        op, inputs = value.op, value.inputs()
        if op == "choice":
            return inputs
        if not isinstance(value, Operation) or value.in_place or not is_torch(value):
            return None
        if op in _POSITIONAL or not value.arguments.positional:
            return None
        if is_layer_part(value):
            return inputs
        if op == "module":
            return inputs if is_on_features(value.callee) else None
        if op in _BY_FIRST_OPERAND:
            shapes = filter(ops.is_shape, inputs)
            return inputs[:1] if all(map(_is_property, shapes)) else None
        if op in ops.POINTWISE or (op in ops.BROADCASTING and len(inputs) > 1):
            return inputs
        if op == "expand_as":
            return inputs
        if op == "pad":
            widths = value.arguments.get(1, "pad")
            is_on_last = isinstance(widths, Items) and widths.complete and len(widths.operands) == 2
            return inputs[:1] if is_on_last and len(inputs) == 2 else None
        if op == "matmul":
            return inputs[:1] if self.ranks.of(inputs[-1]) == Rank(2, 2) else None
        axis = value.arguments.get(_ON_AN_AXIS.get(op, 1 if op != "norm" else None), "dim")
        is_on_last = integer(axis) == -1 or (op == "glu" and axis is None)
        keeps = op in ops.REDUCTIONS - {"max", "min"} and value.arguments.get(None, "keepdim")
        return inputs[:1] if is_on_last and (op in _ON_AN_AXIS or constant(keeps or None)) else None


def sharing_of(value: Value) -> Sharing:
    if value.op in ops.PERMUTATIONS or value.op == "rearrange":
        return "reorder"
    if value.op in ops.RESHAPES:
        return "reshape"
    return "view" if aliased(value) and value.op != "contiguous" else "none"


def _is_property(value: Value) -> bool:
    if value.op == "getitem" and ops.is_shape(value):  # `x.shape[-1:]`
        return integer(value.inputs()[1].source) == -1
    if value.op == "size":
        return integer(value.arguments.get(1, "dim")) == -1
    return isinstance(value, Operation) and value.op == "attr" and value.name in PROPERTIES


def is_on_features(module: Value | None) -> bool:
    """Whether a module of torch's works on each position by itself."""
    if not isinstance(module, Instance) or module.kind not in _MODULES:
        return False
    if module.constructor is None:
        return True
    given = module.constructor.arguments
    if module.kind == "GLU":
        return given.get(0, "dim") is None or integer(given.get(0, "dim")) == -1
    if module.kind == "PReLU":  # several slopes go along axis 1
        return given.get(0, "num_parameters") is None
    shape = given.get(0, "normalized_shape")
    return "use_conv" not in given.keywords and not (
        shape and len(shape.inputs()) > 1 and shape.structured
    )


def has_hidden_stages(survey: Survey, callee: Value) -> bool:
    """Whether a Sequential holds modules that the run left out, as with `Sequential(*unknown)`."""
    if not isinstance(callee, Instance) or callee.kind != "Sequential":
        return False
    if callee.constructor is None or callee.contents is None:
        return True
    starred = [a.value for a in getattr(callee.constructor.node, "args", ()) if a.star]
    lists = [value for node in starred for value in survey.options(node)]
    held = [item for value in lists for item in value.inputs() or [value]]
    return any(not value.structured for value in [*lists, *held])


def _is_followed(survey: Survey, callee: Value) -> bool:
    if isinstance(callee, Function):
        return bool(callee.syntax) or is_plainly_decorated(callee.definition)
    return not has_hidden_stages(survey, callee)


def _is_used_as_tensor(value: Value, seen: Seen) -> bool:
    """Whether the code needs an unknown value to be a tensor on every path that sees it here."""
    if value.structured or not is_torch(value):
        return False
    known = seen.guard.facts
    if isinstance(value, Input) and value.annotation == "Tensor" and value.default is None:
        return not any(user.op == "is_none" for user in value.users)
    return any(
        (user.op in _NEEDS_TENSOR or ops.is_shape(user) or _meets_tensor(user, value))
        and all(
            f.op == "repeats" or known.get(f) == outcome for f, outcome in user.guard.facts.items()
        )
        and _is_data_of(user, value)
        for user in value.users
    )


def _meets_tensor(user: Value, value: Value) -> bool:
    return user.op in ("add", "mul") and any(is_tensor(o) for o in user.inputs() if o is not value)


def _is_data_of(user: Value, value: Value) -> bool:
    if isinstance(user, AttentionCall):
        return any(
            user.value_of(name) is value
            for name in ("query", "key", "value", "src", "tgt", "memory")
        )
    return is_torch(user) and (user.source is value or user.op in ops.BROADCASTING)
