"""TensorFlow's operators, with what TensorFlow gave. tools/oracles has the tables of cases."""

import gzip
import json
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from interp.formats.tflite.flex import wrap_node_def
from interp.graph import DType
from interp.graph.builder import GraphBuilder
from tests.support.cases import Case, result, single

RECORDED = Path(__file__).parents[1] / "recorded"
# TFLite Support's names for the same operators.
ALIASES = {
    "FlexTFText>FastSentencepieceTokenize": "TFSentencepieceTokenizeOp",
    "FlexTFText>FastSentencepieceDetokenize": "TFSentencepieceDetokenizeOp",
}


def decoded(value, dtype):
    if dtype is DType.STRING:
        strings = [bytes.fromhex(text) for text in value["strings"]]
        return np.array(strings, object).reshape(value["shape"])
    return np.frombuffer(bytes.fromhex(value["bytes"]), dtype.numpy).reshape(value["shape"])


def case_of(record, seen):
    graph, inputs = GraphBuilder(), []
    for tensor in record["tensors"]:
        dtype, sizes = DType[tensor["type"].upper()], tensor["shape"]
        if "constant" in tensor:
            graph.constant(decoded(tensor["constant"], dtype), dtype)
        elif "given" in tensor:
            graph.input(sizes, dtype)
            inputs.append(decoded(tensor["given"], dtype))
        else:
            signature = tuple(-1 if size is None else size for size in sizes)
            graph.tensor(map(abs, signature), dtype, shape_signature=signature)
    for op, operands, results, node_def in record["nodes"]:
        options = wrap_node_def(op, bytes.fromhex(node_def))
        graph.node(f"Flex{op}", operands, results, custom_options=options)
    outputs = [index for index, _ in record["expected"]]
    expected = [decoded(value, graph.tensors[i].dtype) for i, value in record["expected"]]
    # The interpreter gives a lone string as bytes.
    expected = [
        np.asarray(value.item()) if value.shape == () and value.dtype == object else value
        for value in expected
    ]
    seen[op] += 1
    return Case(f"Flex{op}-{seen[op]}", graph.model(*outputs), [inputs], expected=[expected])


def renamed(case, op):
    (graph,) = case.model.subgraphs
    graph = replace(graph, nodes=(replace(graph.nodes[0], op=op, custom_options=b""),))
    return case.but(name=f"{op}-{case.name}", model=replace(case.model, subgraphs=(graph,)))


def cases():
    seen = Counter()
    for path in sorted(RECORDED.glob("*.jsonl.gz")):
        for line in gzip.decompress(path.read_bytes()).splitlines():
            yield (case := case_of(json.loads(line), seen))
            for op in case.operators & ALIASES.keys():
                yield renamed(case, ALIASES[op])
    # As TensorFlow writes tf.constant([7, 7]).
    node_def = "2a0b0a056474797065120230032a150a0576616c7565120c420a08031204120208023807"
    options = wrap_node_def("Const", bytes.fromhex(node_def))
    case = single("1", "FlexConst", [], result(DType.INT32), custom_options=options)
    yield case.but(expected=[[np.int32([7, 7])]])
