"""The `CompiledModel` contract, on `interp` and on the official class."""

import importlib
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest

import interp
from interp.formats.tflite.writer import write_tflite
from interp.graph import DType
from interp.graph.builder import GraphBuilder
from tests.conftest import needs
from tests.support.shared import shared

KEY = "<placeholder signature>"


@pytest.fixture(params=["official", "numpy", "jit"])
def api(request):
    if request.param == "official":
        needs("ai_edge_litert")
        module, extra = importlib.import_module("ai_edge_litert.compiled_model"), {}
    else:
        module, extra = interp, {"backend": request.param}
        if request.param == "jit":
            needs("llvmlite")
    model = module.CompiledModel
    return SimpleNamespace(
        module=module,
        from_file=lambda path, *more, **named: model.from_file(str(path), *more, **named, **extra),
        from_buffer=lambda *given, **named: model.from_buffer(*given, **named, **extra),
        bind=module.TensorBuffer.create_from_host_memory,
    )


def subtraction(open_batch=False, shape=(1, 3)):
    builder, signature = GraphBuilder(), (-1, 3) if open_batch else None
    x = builder.input(shape, DType.FLOAT32, name="x", shape_signature=signature)
    y = builder.input((3,), DType.FLOAT32, name="y")
    out = builder.tensor(shape, DType.FLOAT32, name="out", shape_signature=signature)
    builder.node("SUB", [x, y], [out])
    return write_tflite(builder.model(out))


def aligned(values):
    array = np.asarray(values, np.float32)
    block = np.zeros(array.size + 16, np.float32)
    start = -block.ctypes.data % 64 // 4
    block[start : start + array.size] = array.ravel()
    return block[start : start + array.size]


def floats(*values):
    return np.array(values, np.float32)


def test_describes_signatures_tensors_and_buffers(api):
    model = api.from_buffer(subtraction())
    ports = {"inputs": ["x", "y"], "outputs": ["out"]}
    assert model.get_signature_list() == {KEY: ports}
    assert model.get_signature_by_index(0) == {"key": KEY, **ports}
    assert (model.get_num_signatures(), model.get_signature_index(KEY)) == (1, 0)
    assert model.get_signature_index("other") == -1
    y = {"name": "y", "index": 1, "dtype": "float32", "shape": [3]}
    assert model.get_input_tensor_details(KEY)["y"] == y
    assert model.get_output_tensor_details("")["out"]["shape"] == [1, 3]
    assert model.get_input_buffer_requirements(1) == {"buffer_size": 12, "supported_types": [1]}
    assert model.get_output_buffer_requirements(0)["buffer_size"] == 12
    details = model.create_output_buffer_by_name(KEY, "out").get_tensor_details()
    assert details == {"dtype": "float32", "shape": [1, 3]}
    assert api.bind(np.zeros((2, 3), np.int32)).get_tensor_details()["shape"] == [6]


def test_runs_by_index_and_by_name(api):
    with api.from_buffer(subtraction()) as model:
        (x, y), (out,) = model.create_input_buffers(0), model.create_output_buffers(0)
        x.write(floats([5, 6, 7]))
        y.write(floats(1, 9, 2, 9, 3)[::2])
        model.run_by_index(0, [x, y], [out])
        assert out.read(3, np.float32).tolist() == [4, 4, 4]
        y.write(floats(0))
        model.run_by_name(KEY, {"y": y, "x": x}, {"out": out})
        assert out.read(2, np.float32).tolist() == [5, 4]


def test_host_memory_is_bound_and_may_be_swapped(api):
    model = api.from_buffer(subtraction(shape=(3,)))  # The official class binds only flat inputs.
    x, y = aligned([5, 6, 7]), aligned([1, 1, 1])
    first, second = aligned([9] * 5), aligned([9] * 3)
    inputs = [api.bind(x), api.bind(y)]
    model.run_by_index(0, inputs, [api.bind(first)])
    x[0] = 50
    model.run_by_index(0, inputs, [api.bind(second)])
    assert (first.tolist(), second.tolist()) == ([4, 5, 6, 9, 9], [49, 5, 6])
    assert (x.tolist(), y.tolist()) == ([50, 6, 7], [1, 1, 1])


def test_resizing(api):
    model = api.from_buffer(subtraction(open_batch=True))
    model.resize_input_tensor_by_name(KEY, "x", [2, 3])
    assert model.get_output_tensor_details(KEY)["out"]["shape"] == [2, 3]
    inputs, outputs = model.create_input_buffers(0), model.create_output_buffers(0)
    inputs[0].write(np.arange(6, dtype=np.float32))
    inputs[1].write(floats(1, 1, 1))
    model.resize_input_tensor(0, [1, 3])
    model.run_by_index(0, inputs, outputs)  # The buffer's own shape wins.
    assert outputs[0].read(6, np.float32).tolist() == [-1, 0, 1, 2, 3, 4]
    with pytest.raises(RuntimeError):
        model.resize_input_tensor(0, [1, 4])
    model.resize_input_tensor(0, [2, 1, 3], strict=False)
    assert model.get_output_buffer_requirements(0)["buffer_size"] == 24


def test_signatures_list_their_ports_in_the_order_that_they_run(api):
    model = api.from_file(shared("corpus/fixture_multi_signature.tflite"))
    index = model.get_signature_index("sub")
    assert model.get_signature_by_index(index)["inputs"] == ["b", "a"]
    inputs, outputs = model.create_input_buffers(index), model.create_output_buffers(index)
    inputs[0].write(floats(1))
    inputs[1].write(floats(10))
    model.run_by_index(index, inputs, outputs)
    assert outputs[0].read(1, np.float32).tolist() == [9]


@pytest.mark.parametrize("in_place", [False, True])
def test_a_cache_passes_from_step_to_step(api, in_place):
    path = shared("modern/small/llm_gen_f32.tflite")
    model, runner = api.from_file(path), interp.Interpreter(path, backend="numpy")
    index, decode = model.get_signature_index("decode"), runner.get_signature_runner("decode")
    ports = model.get_signature_by_index(index)
    inputs = dict(zip(ports["inputs"], model.create_input_buffers(index), strict=True))
    outputs = dict(zip(ports["outputs"], model.create_output_buffers(index), strict=True))
    cache = {name: np.zeros((1, 64, 2, 32), np.float32) for name in inputs.keys() & outputs.keys()}
    for name, zeros in cache.items():
        inputs[name].write(zeros)
    for position, token in enumerate((7, 300, 41)):
        fed = {"tokens": np.array([[token]], np.int32), "input_pos": np.array([position], np.int32)}
        for name, value in fed.items():
            inputs[name].write(value)
        outputs |= {name: inputs[name] for name in cache if in_place}
        model.run_by_name("decode", inputs, outputs)
        for name in cache:
            inputs[name], outputs[name] = outputs[name], inputs[name]
        cache = decode(**fed, **cache)
        expected = cache.pop("logits").ravel()
        np.testing.assert_allclose(outputs["logits"].read(512, np.float32), expected, atol=1e-4)


def test_options(api):
    m = api.module
    options = m.Options(m.HardwareAccelerator.NPU | m.HardwareAccelerator.CPU)
    options.cpu_options.num_threads = 2
    options.cpu_options.kernel_mode = m.CpuKernelMode.BUILTIN
    options.gpu_options.enforce_f32 = True
    options.qualcomm_options.log_level = m.QualcommOptions.LOG_LEVEL.OFF
    with m.Environment.create(m.EnvironmentOptions()) as environment:
        model = api.from_buffer(subtraction(), environment=environment, options=options)
        assert model.environment is environment
    with pytest.raises(ValueError, match="not both"):
        api.from_buffer(subtraction(), m.HardwareAccelerator.CPU, options=m.Options.create())
    with pytest.raises(RuntimeError):
        api.from_buffer(subtraction(), m.HardwareAccelerator.NPU)


@pytest.mark.parametrize(
    ("error", "mistake"),
    [
        (RuntimeError, lambda api, model, x: api.from_file("missing.tflite")),
        (RuntimeError, lambda api, model, x: api.from_buffer(b"sixteen bytes..!")),
        (RuntimeError, lambda api, model, x: model.get_input_tensor_details("other")),
        (RuntimeError, lambda api, model, x: model.get_input_buffer_requirements(2)),
        (RuntimeError, lambda api, model, x: model.create_input_buffers(1)),
        (RuntimeError, lambda api, model, x: model.create_input_buffer_by_name(KEY, "z")),
        (ValueError, lambda api, model, x: model.resize_input_tensor_by_name(KEY, "z", [1])),
        (RuntimeError, lambda api, model, x: model.resize_input_tensor(0, [2, 3])),
        (RuntimeError, lambda api, model, x: model.run_by_index(0, [x], [x])),
        (RuntimeError, lambda api, model, x: model.run_by_name(KEY, {"x": x, "y": x}, {})),
        (RuntimeError, lambda api, model, x: model.run_by_index(0, [x, api.bind(floats(1))], [x])),
        (RuntimeError, lambda api, model, x: x.write(floats(1, 2, 3, 4))),
        (RuntimeError, lambda api, model, x: x.read(4, np.float32)),
        (ValueError, lambda api, model, x: x.write([1.0])),
        (ValueError, lambda api, model, x: x.write(np.zeros(1))),
        (ValueError, lambda api, model, x: api.bind(floats(1, 2, 3)[::2])),
        (ValueError, lambda api, model, x: (x.destroy(), model.run_by_index(0, [x, x], [x]))),
    ],
)
def test_mistakes(api, error, mistake):
    model = api.from_buffer(subtraction())
    with pytest.raises(error):
        mistake(api, model, model.create_input_buffers(0)[0])


def test_a_gpu_alone_is_refused_with_the_remedy():
    with pytest.raises(
        interp.UnsupportedModelError, match=r"CPU only.*add HardwareAccelerator\.CPU"
    ):
        interp.CompiledModel.from_buffer(subtraction(), interp.HardwareAccelerator.GPU)


def test_unaligned_host_memory_is_bound_too(backend):
    model = interp.CompiledModel.from_buffer(subtraction(), backend=backend)
    block = aligned(range(10))
    x, y, out = map(interp.TensorBuffer.create_from_host_memory, np.split(block[1:], 3))
    model.run_by_index(0, [x, y], [out])
    assert block.tolist() == [0, 1, 2, 3, 4, 5, 6, -3, -3, -3]


def test_an_output_may_be_any_input(backend):
    model = interp.CompiledModel.from_buffer(subtraction(), backend=backend)
    x, y = model.create_input_buffers(0)
    x.array[...], y.array[...] = 10, (1, 2, 3)
    model.run_by_index(0, [x, y], [y])
    model.run_by_index(0, [x, y], [x])
    assert (x.array.tolist(), y.array.tolist()) == ([[1, 2, 3]], [9, 8, 7])


def test_an_output_may_overlap_part_of_an_input(backend):
    model = interp.CompiledModel.from_buffer(subtraction(shape=(100, 3)), backend=backend)
    block, bind = aligned(range(303)), interp.TensorBuffer.create_from_host_memory
    model.run_by_index(0, [bind(block[:300]), bind(floats(1, 1, 1))], [bind(block[3:])])
    assert block[3:].tolist() == list(range(-1, 299))


def test_a_read_only_output_is_refused(backend):
    model = interp.CompiledModel.from_buffer(subtraction(), backend=backend)
    fixed = interp.TensorBuffer.create_from_host_memory(np.frombuffer(bytes(12), np.float32))
    with pytest.raises(interp.InputError, match="read-only"):
        model.run_by_index(0, model.create_input_buffers(0), [fixed])


def test_an_output_whose_shape_depends_on_data(backend):
    builder = GraphBuilder()
    x = builder.input((4,), DType.BOOL, name="x")
    out = builder.tensor((1, 1), DType.INT64, name="out", shape_signature=(-1, 1))
    builder.node("WHERE", [x], [out])
    model = interp.CompiledModel.from_buffer(write_tflite(builder.model(out)), backend=backend)
    found, bind = np.full(4, -1, np.int64), interp.TensorBuffer.create_from_host_memory
    model.run_by_index(0, [bind(np.array([False, True, False, True]))], [bind(found)])
    assert found.tolist() == [1, 3, -1, -1]


@pytest.mark.parametrize("is_read_too", [False, True])
def test_a_row_of_a_cache_is_updated_with_no_copy(backend, is_read_too):
    builder = GraphBuilder()
    inputs = builder.input((4096, 64)), builder.input((1, 64)), builder.input((2,), DType.INT32)
    outputs = [builder.apply("DYNAMIC_UPDATE_SLICE", inputs)]
    outputs.append(builder.apply("NEG", [inputs[0 if is_read_too else 1]]))
    model = interp.CompiledModel.from_buffer(write_tflite(builder.model(*outputs)), backend=backend)
    cache, row, start = buffers = model.create_input_buffers(0)
    results = [cache, model.create_output_buffers(0)[1]]
    row.array[...] = 1
    model.run_by_index(0, buffers, results)
    start.array[0] = 7
    tracemalloc.start()
    model.run_by_index(0, buffers, results)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.flatnonzero(cache.array[:, 0]).tolist() == [0, 7]
    assert np.flatnonzero(results[1].array[:, 0]).tolist() == [0]
    assert is_read_too or peak < cache.array.nbytes // 10
