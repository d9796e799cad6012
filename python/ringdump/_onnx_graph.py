"""Which values of an ONNX graph are recorded, in what order, and where its weights are."""

import graphlib
import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from google.protobuf.message import Message
from onnx import TensorProto

_NARROW_TYPES = {
    TensorProto.FLOAT16: "F16",
    TensorProto.BFLOAT16: "BF16",
    TensorProto.FLOAT8E4M3FN: "F8_E4M3",
    TensorProto.FLOAT8E5M2: "F8_E5M2",
    TensorProto.INT8: "I8",
    TensorProto.UINT8: "U8",
    TensorProto.INT4: "I4",
    TensorProto.UINT4: "U4",
}
_RANDOM_OPS = ("Random", "Bernoulli", "Multinomial", "Dropout")  # These are prefixes.


@dataclass(frozen=True)
class Value:
    """One output of a node."""

    name: str
    node: str
    op_type: str
    weights: str | None  # The type of a quantised or 16-bit weight that the node reads.
    has_subgraph: bool


def _subgraphs(node: Any) -> Iterator[Any]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def _names_read(node: Any) -> Iterator[str]:
    """A subgraph may read the values around it without listing them as its node's inputs."""
    yield from filter(None, node.input)
    for graph in _subgraphs(node):
        for inner in graph.node:
            yield from _names_read(inner)


def _in_execution_order(nodes: Any) -> Iterator[Any]:
    """Keep the file's order as far as the data flow allows. Some converters append nodes that must run early."""
    makers = {name: position for position, node in enumerate(nodes) for name in node.output}
    sorter: graphlib.TopologicalSorter[int] = graphlib.TopologicalSorter()
    for position, node in enumerate(nodes):
        sorter.add(position, *(makers[name] for name in _names_read(node) if name in makers))
    sorter.prepare()
    ready: list[int] = []
    while sorter.is_active():
        for position in sorter.get_ready():
            heapq.heappush(ready, position)
        position = heapq.heappop(ready)
        sorter.done(position)
        yield nodes[position]


def external_locations(message: Any) -> Iterator[Any]:
    """The entry that names the file of each tensor with external data, anywhere in a model."""
    if isinstance(message, TensorProto):
        if message.data_location == TensorProto.EXTERNAL:
            yield from (entry for entry in message.external_data if entry.key == "location")
        return
    for field, content in message.ListFields():
        if field.message_type is not None:
            for part in [content] if isinstance(content, Message) else content:
                yield from external_locations(part)


def computed_values(graph: Any) -> list[Value]:
    """Constants, and values that are made from constants alone, count as weights and are left out."""
    results = {output.name for output in graph.output}
    fed = {value.name for value in graph.input}
    constants = {tensor.name for tensor in graph.initializer} - fed
    narrow = {
        tensor.name: _NARROW_TYPES[tensor.data_type]
        for tensor in graph.initializer
        if tensor.data_type in _NARROW_TYPES and len(tensor.dims) > 1
    }
    values: dict[str, Value] = {}
    for node in _in_execution_order(graph.node):
        weights = next((narrow[name] for name in node.input if name in narrow), None)
        if node.op_type in ("DequantizeLinear", "Cast") and node.input[0] in values:
            weights = values[node.input[0]].weights  # An embedding's rows may be widened only after the lookup.
        has_subgraph = any(True for _ in _subgraphs(node))
        is_constant = constants.issuperset(_names_read(node)) and not node.op_type.startswith(_RANDOM_OPS)
        for name in filter(None, node.output):
            if is_constant and not has_subgraph and name not in results:
                constants.add(name)
                if weights:
                    narrow[name] = weights
            else:
                values[name] = Value(name, node.name, node.op_type, weights, has_subgraph)
    return list(values.values())
