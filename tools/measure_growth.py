"""Measures how time and memory grow with a model's size and with use. Linux only.

python tools/measure_growth.py [-k NAME]

Each figure comes from a fresh process with an empty compile cache. Times are processor times.
"""

import gc
import importlib.util
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from time import process_time

import click
import numpy as np

from interp import Interpreter
from interp.analysis.inspection import inspect
from interp.analysis.peer import Peer
from interp.formats.loading import load_model
from interp.formats.tflite.writer import write_tflite
from interp.graph import DType, Model
from interp.graph.builder import GraphBuilder

BACKENDS = ("numpy", "jit") if importlib.util.find_spec("llvmlite") else ("numpy",)
SIZES = (1_000, 10_000)
WIDTH = 32
DIGITS = Path(__file__).resolve().parents[1] / "models/digits_bilstm.tflite"


def megabytes(field: str) -> float:
    gc.collect()
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def layer(graph: GraphBuilder, x: int, rng: np.random.Generator) -> int:
    """Four nodes, with weights of their own."""
    weights = graph.constant(rng.normal(0, 0.1, (WIDTH, WIDTH)), DType.FLOAT32)
    gate = graph.apply("TANH", [graph.apply("FULLY_CONNECTED", [x, weights])])
    return graph.apply("ADD", [x, graph.apply("MUL", [gate, graph.constant(np.float32(0.01))])])


def chain(nodes: int) -> Model:
    graph, rng = GraphBuilder(), np.random.default_rng(0)
    x = graph.input((1, WIDTH))
    for _ in range(nodes // 4):
        x = layer(graph, x, rng)
    return graph.model(x)


def bilstm(steps: int) -> Model:
    model = load_model(DIGITS)
    main = model.subgraphs[0]
    tensors, index = list(main.tensors), main.inputs[0]
    tensors[index] = replace(tensors[index], shape=(1, steps, tensors[index].shape[2]))
    return replace(model, subgraphs=(replace(main, tensors=tuple(tensors)),))


def loop(steps: int) -> Model:
    """A WHILE that takes a row of a sequence on each turn."""
    main, test, body = graphs = [GraphBuilder() for _ in range(3)]
    for graph in graphs:
        turn, state, rows = (
            graph.input((), DType.INT32),
            graph.input((WIDTH,)),
            graph.input((steps, WIDTH)),
        )
    going = test.apply("LESS", [turn, test.constant(np.int32(steps))], (), DType.BOOL)
    driven = body.apply("ADD", [state, body.apply("GATHER", [rows, turn])])
    updated = layer(body, driven, np.random.default_rng(0))
    following = body.apply("ADD", [turn, body.constant(np.int32(1))], (), DType.INT32)
    flat = body.apply("RESHAPE", [updated], new_shape=(WIDTH,))
    outputs = [main.tensor((), DType.INT32), main.tensor(), main.tensor()]
    operands = [main.constant(np.int32(0)), state, rows]
    main.node("WHILE", operands, outputs, cond_subgraph_index=1, body_subgraph_index=2)
    return main.model(
        outputs[1], callees=[test.subgraph(going), body.subgraph(following, flat, rows)]
    )


def startup_and_invoke(content: bytes, backend: str) -> str:
    Interpreter(model_content=write_tflite(chain(0)), backend=backend).invoke()  # For the imports.
    before, started = megabytes("VmRSS"), process_time()
    interpreter = Interpreter(model_content=content, backend=backend)
    interpreter.invoke()
    ready = process_time()
    for _ in range(3):
        interpreter.invoke()
    milliseconds = (process_time() - ready) * 1000 / 3
    grown = megabytes("VmHWM") - before
    return (
        f"{ready - started:.2f} s to first result, {milliseconds:.1f} ms an invoke, {grown:.0f} MiB"
    )


def repeated(backend: str, times: int, shapes: int) -> str:
    """Resident memory after a tenth of the runs, when the caches have filled, and after all."""
    interpreter = Interpreter(DIGITS, backend=backend)
    (_, steps, features), sizes = interpreter.get_input_details()[0]["shape"], []
    for turn in range(times):
        shape = turn * 919 % shapes  # Large and small alike come early.
        interpreter.run(np.zeros((1 + shape // 40, steps + shape % 40, features), np.float32))
        if turn + 1 in (times // 10, times):
            sizes.append(f"{megabytes('VmRSS'):.1f} MiB after {turn + 1:,}")
    return ", ".join(sizes)


def inspect_huge(folder: str) -> str:
    """The weights are a hole in the file, so that the disk need not hold them."""
    import flatbuffers
    from ai_edge_litert.schema_py_generated import ModelT

    model, size = ModelT.InitFromPackedBuf(bytearray(write_tflite(chain(4))), 0), 3 * 10**9
    weights = model.subgraphs[0].tensors[1]
    weights.shape = [size // 4 // WIDTH, WIDTH]
    buffer = model.buffers[weights.buffer]
    buffer.data, buffer.offset, buffer.size = None, 4096, size
    builder, path = flatbuffers.Builder(), Path(folder, "huge.tflite")
    builder.Finish(model.Pack(builder), b"TFL3")
    with path.open("wb") as file:
        file.write(builder.Output())
        file.truncate(4096 + size)
    before, started = megabytes("VmRSS"), process_time()
    parameters = inspect(path).parameters
    seconds, grown = process_time() - started, megabytes("VmHWM") - before
    return f"{seconds:.2f} s, {grown:.0f} MiB, {parameters:,} parameters"


def sized(build: Callable[[int], Model], size: int, backend: str, peer: Peer) -> str:
    return peer.call(startup_and_invoke, write_tflite(build(size)), backend)


def measurements() -> Iterator[tuple[str, Callable[[Peer], str]]]:
    for backend in BACKENDS:
        for build, unit in ((chain, "nodes"), (bilstm, "LSTM steps"), (loop, "WHILE turns")):
            for size in SIZES:
                yield f"{backend}, {size:,} {unit}", partial(sized, build, size, backend)
        for name, times, shapes in (("invokes", 100_000, 1), ("shapes", 1_000, 1_000)):
            arguments = backend, times, shapes
            yield f"{backend}, {name}", partial(_call, repeated, arguments)
    with tempfile.TemporaryDirectory() as folder:
        yield "inspect, 3 GB", partial(_call, inspect_huge, (folder,))


def _call(function: Callable[..., str], arguments: tuple[object, ...], peer: Peer) -> str:
    return peer.call(function, *arguments)


@click.command(help=__doc__)
@click.option("-k", "only", default="", help="Only the figures whose name holds this text.")
def main(only: str) -> None:
    for name, measure in measurements():
        if only in name:
            with tempfile.TemporaryDirectory() as cache:
                environment = {"INTERP_CACHE_DIR": cache, "OPENBLAS_NUM_THREADS": "1"}
                with Peer(3600, environment) as peer:
                    print(f"{name}: {measure(peer)}", flush=True)


if __name__ == "__main__":
    # The child processes find these functions by their module's name.
    importlib.import_module("measure_growth").main()
