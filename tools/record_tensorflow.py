"""Runs the tables of cases on TensorFlow, and writes tests/kernels/recorded/TABLE.jsonl.gz.

python -m venv oracle && oracle/bin/pip install tensorflow-cpu==2.18.1 tensorflow-text==2.18.1
oracle/bin/python tools/record_tensorflow.py twins numeric text

A line is one graph: its tensors, TensorFlow's own NodeDef for each node, and the values in and out.
"""

import gzip
import json
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from oracles.graphs import FED

FOLDER = Path(__file__).resolve().parents[1] / "tests" / "kernels" / "recorded"


def _encoded(values: Any, dtype: Any) -> dict[str, Any]:
    array = np.asarray(values, object if dtype == tf.string else None)
    if dtype != tf.string:
        return {"shape": array.shape, "bytes": array.tobytes().hex()}
    texts = (text.encode() if isinstance(text, str) else text for text in array.flat)
    return {"shape": array.shape, "strings": [text.hex() for text in texts]}


def _ancestors(outputs: list[Any]) -> list[Any]:
    found, pending = set(), [output.op for output in outputs]
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += [*(operand.op for operand in node.inputs), *node.control_inputs]
    return [node for node in outputs[0].graph.get_operations() if node in found]


def _record(outputs: list[Any], session: Any) -> dict[str, Any]:
    ancestors = _ancestors(outputs)
    tensors = [tensor for node in ancestors for tensor in node.outputs]
    index = {tensor.name: position for position, tensor in enumerate(tensors)}
    described, nodes = [], []
    for tensor in tensors:
        shape = tensor.shape.as_list() if tensor.shape.rank is not None else []
        described.append({"type": tensor.dtype.name, "shape": shape})
        if tensor.op.type == "Const":
            described[-1]["constant"] = _encoded(tf.get_static_value(tensor), tensor.dtype)
        elif tensor in FED:
            described[-1]["given"] = _encoded(FED[tensor], tensor.dtype)
    for node in ancestors:
        if node.type not in ("Const", "Placeholder"):
            definition = tf.compat.v1.NodeDef(op=node.type, attr=node.node_def.attr)
            operands, results = ([index[t.name] for t in ts] for ts in (node.inputs, node.outputs))
            attributes = definition.SerializeToString(deterministic=True).hex()
            nodes.append([node.type, operands, results, attributes])
    values = session.run(outputs, {tensor: FED[tensor] for tensor in tensors if tensor in FED})
    expected = [(index[t.name], _encoded(v, t.dtype)) for t, v in zip(outputs, values, strict=True)]
    return {"tensors": described, "nodes": nodes, "expected": expected}


def main(tables: list[str]) -> None:
    for table in tables:
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            lines = []
            for case in list(import_module(f"oracles.{table}_cases").cases()):
                try:
                    lines.append(json.dumps(_record(tf.nest.flatten(case), session)))
                except tf.errors.OpError as error:
                    print("TensorFlow refuses a case:", case, error.__context__)
        path = FOLDER / f"{table}.jsonl.gz"
        path.write_bytes(gzip.compress("\n".join(lines).encode(), mtime=0))
        print(f"Wrote {len(lines)} cases to {path.name}")


if __name__ == "__main__":
    main(sys.argv[1:])
