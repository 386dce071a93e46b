"""Finding the nodes that an ONNX graph has fixed in training mode.

A session does not show its graph, and the package onnx is seldom on a server, so this reads the few
fields that it needs by their numbers in onnx.proto.
"""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

Message = dict[int, list[Any]]
_MODEL_GRAPH, _MODEL_FUNCTION, _FUNCTION_NODE = 7, 25, 7
_GRAPH_NODE, _GRAPH_INITIALIZER = 1, 5
_NODE_INPUT, _NODE_OUTPUT, _NODE_TYPE, _NODE_ATTRIBUTE = 1, 2, 4, 5
_ATTRIBUTE_NAME, _ATTRIBUTE_INTEGER, _ATTRIBUTE_TENSOR, _ATTRIBUTE_GRAPH = 1, 3, 5, 6
_TENSOR_NAME, _TENSOR_DATA = 8, (4, 5, 9, 10)


def node_in_training(path: Path) -> str | None:
    """The type of the first node in training mode, if any. The file must be valid ONNX."""
    content = np.memmap(path, mode="r").data
    if bytes(content[4:8]) == b"ORTM":  # onnxruntime's own format
        return None
    model = _parse(content)
    bodies = [_body(each) for each in model[_MODEL_GRAPH]]
    bodies += [(_parse(each)[_FUNCTION_NODE], []) for each in model[_MODEL_FUNCTION]]
    return next((kind for body in bodies for kind in _in_training(*body, {})), None)


def _body(content: memoryview) -> tuple[list[memoryview], list[memoryview]]:
    graph = _parse(content)
    return graph[_GRAPH_NODE], graph[_GRAPH_INITIALIZER]


def _in_training(
    nodes: list[memoryview], tensors: list[memoryview], outer: dict[bytes, Message]
) -> Iterator[str]:
    constants = outer | {b"".join(each[_TENSOR_NAME]): each for each in map(_parse, tensors)}
    measured: set[bytes] = set()
    for node in map(_parse, nodes):
        kind = b"".join(node[_NODE_TYPE]).decode()
        if kind in ("ReduceMean", "Squeeze"):
            measured.update(map(bytes, node[_NODE_OUTPUT]))
        if kind not in ("Constant", "Identity", "Dropout", "BatchNormalization", "If", "Loop", "Scan"):
            continue
        inputs, outputs = list(map(bytes, node[_NODE_INPUT])), list(map(bytes, node[_NODE_OUTPUT]))
        attributes = {b"".join(each[_ATTRIBUTE_NAME]): each for each in map(_parse, node[_NODE_ATTRIBUTE])}
        if kind == "Constant" and b"value" in attributes:
            constants[outputs[0]] = _parse(attributes[b"value"][_ATTRIBUTE_TENSOR][0])
        elif kind == "Identity" and inputs[0] in constants:
            constants[outputs[0]] = constants[inputs[0]]
        elif kind == "Dropout" and len(inputs) == 3:
            ratio, mode = map(constants.get, inputs[1:])
            if mode and _is_set(mode) and (ratio is None or _is_set(ratio)):
                yield kind
        # A norm without running statistics is given the mean of the batch in either mode.
        elif kind == "BatchNormalization" and inputs[3] not in measured:
            mode = attributes.get(b"training_mode")
            if any(outputs[1:]) or (mode and any(mode[_ATTRIBUTE_INTEGER])):
                yield kind
        for attribute in attributes.values():
            for graph in attribute[_ATTRIBUTE_GRAPH]:
                yield from _in_training(*_body(graph), constants)


def _is_set(scalar: Message) -> bool:
    """Whether it is neither false nor zero, whichever field holds it."""
    return any(each if isinstance(each, int) else any(each) for key in _TENSOR_DATA for each in scalar[key])


def _parse(content: memoryview) -> Message:
    """The values of each field of a protobuf message, as integers or as views of their bytes."""
    fields: Message = defaultdict(list)
    at = 0
    while at < len(content):
        tag, at = _varint(content, at)
        number, wire_type = divmod(tag, 8)
        value, at = _varint(content, at) if wire_type in (0, 2) else (8 if wire_type == 1 else 4, at)
        fields[number].append(content[at : at + value] if wire_type else value)
        at += value if wire_type else 0
    return fields


def _varint(content: memoryview, at: int) -> tuple[int, int]:
    value = shift = 0
    while content[at] > 127:
        value, shift, at = value | (content[at] & 127) << shift, shift + 7, at + 1
    return value | content[at] << shift, at + 1
