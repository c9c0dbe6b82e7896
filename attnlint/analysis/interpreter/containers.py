"""Tuples, lists, dicts and MHA's pair: iterating, indexing, unpacking and changing them."""

from typing import Any

from attnlint.analysis.conditions import constant, integer, is_none
from attnlint.analysis.graph import (
    Arguments,
    AttentionCall,
    Const,
    Instance,
    Items,
    Operand,
    Operation,
    Table,
    Value,
)
from attnlint.analysis.interpreter.machine import Machine
from attnlint.analysis.operations import axis_argument, is_shape
from attnlint.analysis.signatures import RETURNS_PAIR

_LONGEST_UNROLLED = 8


def is_pair(value: Value) -> bool:
    return isinstance(value, AttentionCall) and value.kind in RETURNS_PAIR


def contents_of(value: Value) -> Value:
    if not isinstance(value, Instance):
        return value
    if value.pending:
        value.pending()
    return value.contents or value


def _half(m: Machine, pair: Value, index: int, count: int | None = None) -> Operation:
    half = m.operation("weights" if index else "output", pair)
    half.count = count
    if index:
        half.exposes = pair.exposes
    return half


def elements(m: Machine, value: Value) -> tuple[list[Value], bool]:
    """What iterating gives, and whether that is the whole list rather than samples."""
    value = contents_of(value)
    if isinstance(value, Items):
        found = [m.current(item) for item in value.inputs()]
        return found or ([] if value.complete else [m.unknown()]), value.complete
    if isinstance(value, Table):
        keys: list[Value] = [m.const(key) for key in value.entries]
        return keys + ([m.unknown()] if value.others else []), not value.others
    if is_pair(value):
        return [_half(m, value, 0), _half(m, value, 1)], True
    count = integer(value.arguments.get(1, "chunks")) if value.op == "chunk" else None
    if count is not None and count <= _LONGEST_UNROLLED and axis_argument(value, 2):
        return [_item(m, value, index, count) for index in range(count)], True
    if value.op == "choice" and value.structured:
        return [m.for_options(value, lambda option: m.one_of(elements(m, option)[0]))], False
    if value.op == "DataLoader":
        return [_batch_from(m, value)], False
    return [m.operation("each", value)], False


def spliced(m: Machine, value: Value) -> tuple[list[Value], bool]:
    """`elements` for `*value`. A run of a tensor's sizes stays whole, as one `sizes` value."""
    if is_shape(value):
        return [m.operation("sizes", value)], True
    if isinstance(value, Items) and value.kind == "sizes":
        return value.inputs(), True
    return elements(m, value)


def sequence(m: Machine, operands: list[Operand], complete: bool, kind: str) -> Items:
    if complete and any(operand.value.op == "sizes" for operand in operands):
        complete, kind = False, "sizes"
    return m.record(Items(operands, complete, kind))


def _batch_from(m: Machine, loader: Value) -> Value:
    collate = loader.arguments.get(None, "collate_fn")
    if collate is not None and not is_none(collate):
        return m.call(collate, Arguments.of(m.unknown()))
    if is_none(loader.arguments.get(1, "batch_size")):
        return m.unknown()
    dataset = loader.arguments.get(0, "dataset")
    if isinstance(dataset, Instance) and (getter := dataset.attributes.get("__getitem__")):
        return _collated(m, m.call(getter, Arguments.of(m.unknown())), loader)
    return _collated(m, m.unknown(), loader)


def _collated(m: Machine, sample: Value, loader: Value) -> Value:
    if isinstance(sample, Items):
        return m.items([_collated(m, part, loader) for part in sample.inputs()], sample.complete)
    if isinstance(sample, Table):
        entries = {key: _collated(m, part, loader) for key, part in sample.entries.items()}
        return m.record(Table(entries, sample.others))
    batch = m.operation("collate", sample)
    batch.node, batch.frame = loader.node, loader.frame
    return batch


def _item(m: Machine, value: Value, index: int, count: int | None) -> Value:
    item = m.operation("item", value, m.const(index))
    item.count = count
    return item


def unpack(m: Machine, value: Value, count: int, star: int | None) -> list[Value]:
    """Values for `count` targets, of which the one at `star` takes the rest."""
    if value.op == "choice" and value.structured:
        parts: dict[Value, list[Value]] = {}

        def part(option: Value, index: int) -> Value:
            if option not in parts:
                parts[option] = unpack(m, option, count, star)
            return parts[option][index]

        return [m.for_options(value, lambda o, i=i: part(o, i)) for i in range(count)]  # type: ignore[misc]
    value = contents_of(value)
    if is_pair(value) and star is None and count == 2:
        return [_half(m, value, 0, 2), _half(m, value, 1, 2)]
    if isinstance(value, Items) or (is_pair(value) and star is not None):
        found, complete = elements(m, value)
        if complete and star is None and len(found) == count:
            return found
        if complete and star is not None and len(found) >= count - 1:
            end = len(found) - (count - 1 - star)
            rest = m.items(found[star:end])
            rest.exposes = tuple(call for item in rest.inputs() for call in item.exposes)
            return [*found[:star], rest, *found[end:]]
        if star is None and (sizes := _unpacked_sizes(m, value, count)):
            return sizes
        if not complete and len(found) == 1 and star is None:
            return found * count
    if star is None:
        return [_item(m, m.read(value), index, count) for index in range(count)]
    before = [_item(m, value, index, None) for index in range(star)]
    after = [_item(m, value, index - count, None) for index in range(star + 1, count)]
    return [*before, m.unknown(m.read(value)), *after]


def _unpacked_sizes(m: Machine, value: Value, count: int) -> list[Value] | None:
    """The targets of `b, n, _, h = *x.shape, heads`."""
    parts = value.inputs() if isinstance(value, Items) and value.kind == "sizes" else []
    runs = [index for index, part in enumerate(parts) if part.op == "sizes"]
    rank = count - len(parts) + 1
    if len(runs) != 1 or rank < 1 or (shape := parts[runs[0]].source) is None:
        return None
    sizes = [_item(m, shape, index, rank) for index in range(rank)]
    return [*parts[: runs[0]], *sizes, *parts[runs[0] + 1 :]]


def subscript(m: Machine, container: Operand, index: Operand) -> Value:
    def look_up(option: Value) -> Value:
        found = _known_item(m, contents_of(option), index.value)
        if found is not None:
            return m.current(found)
        arguments = Arguments([Operand(m.read(option), container.node), index])
        if key := constant(index.value, str):
            return m.current(m.once((option, key), lambda: _keyed(m, arguments, key)))
        return m.record(Operation("getitem", arguments))

    return m.for_options(container.value, look_up)


def _keyed(m: Machine, arguments: Arguments, key: str) -> Value:
    entry = m.record(Operation("getitem", arguments))
    entry.name = key
    return entry


def _known_item(m: Machine, container: Value, index: Value) -> Value | None:
    position, span = integer(index), _python_slice(index)
    if is_pair(container):
        if position in (0, 1, -1, -2):
            return _half(m, container, position % 2)
        if span:
            halves = [_half(m, container, i) for i in range(2)[span]]
            return m.items([m.read(half) for half in halves], kind="tuple")
    elif isinstance(container, Items):
        found = container.inputs()
        if index.op == "slice":
            exact = span is not None and container.complete
            return m.items(found[span] if span and exact else found, exact, container.kind)
        if container.complete and position is not None:
            return found[position] if -len(found) <= position < len(found) else None
        if container.kind == "sizes":
            return None
        if container.complete or len(found) == 1 or all(item.structured for item in found):
            return m.one_of(found)
    elif isinstance(container, Table):
        if not isinstance(index, Const):
            return m.one_of(container.inputs())
        if index.value in container.entries:
            return container.entries[index.value]
        if any(other.structured for other in container.others):
            return m.one_of(container.others)
    return None


def _python_slice(index: Value) -> slice | None:
    bounds = index.inputs()
    if index.op != "slice" or not all(is_none(b) or integer(b) is not None for b in bounds):
        return None
    return slice(*map(integer, bounds)) if integer(bounds[2]) != 0 else None


def store(m: Machine, container: Value, index: Operand, stored: Operand) -> Value:
    container = contents_of(container)
    key, value = index.value, stored.value
    if isinstance(container, Table):
        _put(m, container, key, value)
    elif isinstance(container, Items):
        position = integer(key)
        if container.complete and position is not None and position < len(container.operands):
            position = max(position, -len(container.operands))
            old = container.operands[position].value if container.operands else value
            new = m.guarded(m.guard.facts, container.guard.facts, value, old)
            container.operands[position : position + 1 or None] = [Operand(new)]
        else:
            container.operands.append(Operand(value))
            container.complete = False
    elif name := constant(key, str):
        old = m.memo.get((container, name)) or subscript(m, Operand(container), index)
        m.memo[container, name] = m.guarded(m.guard.facts, container.guard.facts, value, old)
        m.operation("stored", value)
    elif not container.structured:
        arguments = Arguments([Operand(container), index, stored])
        m.overwrite(container, m.record(Operation("setitem", arguments)))
    return value


def _put(m: Machine, table: Table, key: Value, value: Value) -> None:
    if not isinstance(key, Const):
        table.others.append(value)
    elif key.value in table.entries:
        old = table.entries[key.value]
        table.entries[key.value] = m.guarded(m.guard.facts, table.guard.facts, value, old)
    elif value.structured or len(m.guard.facts) <= len(table.guard.facts):
        table.entries[key.value] = value
    else:  # a key that is not always there must not look like a constant setting
        table.entries[key.value] = m.guarded(m.guard.facts, table.guard.facts, value, m.unknown())


def table_from(m: Machine, arguments: Arguments) -> Table:
    """`dict(...)`: from a mapping or from pairs, and from keywords."""
    table = m.record(Table({}, []))
    _update(m, table, arguments)
    return table


def _update(m: Machine, table: Table, arguments: Arguments) -> None:
    source = contents_of(arguments.positional[0].value) if arguments.positional else None
    if isinstance(source, Table):
        for key, value in list(source.entries.items()):
            _put(m, table, m.const(key), value)
        table.others += source.others
    elif isinstance(source, Items):
        for pair in source.inputs():
            _put(m, table, *unpack(m, pair, 2, None))
    elif source is not None:
        table.others.append(m.unknown(source))
    for name, operand in arguments.keywords.items():
        _put(m, table, m.const(name), operand.value)
    if arguments.more_keywords:
        table.others.append(m.unknown())


def call_container_method(m: Machine, receiver: Value, name: str, arguments: Arguments) -> Value:
    if isinstance(receiver, Items):
        return _list_method(m, receiver, name, arguments)
    assert isinstance(receiver, Table)
    return _dict_method(m, receiver, name, arguments)


def _list_method(m: Machine, items: Items, name: str, arguments: Arguments) -> Value:
    if name == "copy":
        return m.items(items.inputs(), items.complete)
    if name in ("append", "add", "add_module", "extend", "insert") and arguments.positional:
        last = arguments.positional[-1]
        added, complete = elements(m, last.value) if name == "extend" else ([last.value], True)
        items.operands += [Operand(value) for value in added]
        for value in added:
            value.users = [*value.users, items]
        conditional = any(fact not in items.guard.facts for fact in m.guard.facts)
        items.complete &= complete and not conditional and name != "insert"
        return m.const(None)
    if name not in ("index", "count"):
        items.complete = False
    return m.one_of(items.inputs()) if name == "pop" else m.unknown(items)


def _dict_method(m: Machine, table: Table, name: str, arguments: Arguments) -> Value:
    key, default = arguments.get(0), arguments.get(1) or m.const(None)
    complete = not table.others
    if name in ("get", "pop", "setdefault") and key is not None:
        known: Any = key.value if isinstance(key, Const) else key
        if known in table.entries:
            return m.current(
                (table.entries.pop if name == "pop" else table.entries.__getitem__)(known)
            )
        found = default
        if not complete or not isinstance(key, Const):
            found = m.one_of([subscript(m, Operand(table), Operand(key)), default])
        if name == "setdefault":
            _put(m, table, key, found)
        return found
    if name in ("update", "add_module"):
        pair = Arguments.of(m.items([m.items([key, default])])) if key else arguments
        _update(m, table, arguments if name == "update" else pair)
        return m.const(None)
    if name == "copy":
        return table_from(m, Arguments.of(table))
    if name == "keys":
        return m.items(*elements(m, table))
    if name == "values":
        return m.items(table.inputs(), complete)
    if name == "items":
        pairs = [m.items([m.const(k), value], kind="tuple") for k, value in table.entries.items()]
        pairs += [m.items([m.unknown(), value], kind="tuple") for value in table.others]
        return m.items(pairs, complete)
    table.others.append(m.unknown())
    return m.unknown(table)
