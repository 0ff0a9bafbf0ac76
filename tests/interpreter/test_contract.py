"""The official class's contract. Every test runs on `interp` and on `ai-edge-litert`."""

import inspect

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal

import interp
from interp.graph import DType
from tests.interpreter import models
from tests.support.shared import each_shared

X = np.float32([[1, 2, 3]])
Y = np.float32([[2, 8, 18]])
ONES = np.ones((1, 1, 2), np.float32)


@pytest.fixture
def official():
    return pytest.importorskip("ai_edge_litert.interpreter")


@pytest.fixture(params=["interp", "official"])
def api(request):
    return interp if request.param == "interp" else request.getfixturevalue("official")


@pytest.fixture
def opened(api):
    def allocated(content, **options):
        interpreter = api.Interpreter(model_content=content, **options)
        assert interpreter.allocate_tensors() is None
        return interpreter

    return allocated


def invoke(interpreter, *values):
    for details, value in zip(interpreter.get_input_details(), values, strict=True):
        assert interpreter.set_tensor(details["index"], value) is None
    assert interpreter.invoke() is None
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


def test_methods_take_the_official_arguments(official):
    def arguments(function):
        parameters = inspect.signature(function).parameters.values()
        return [(p.name, str(p.default)) for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]

    for name, method in inspect.getmembers(official.Interpreter, inspect.isfunction):
        if name not in ("__del__", "_ensure_safe", "_safe_to_run"):
            assert arguments(getattr(interp.Interpreter, name)) == arguments(method), name


def test_resolver_values(api):
    assert {member.name: member.value for member in api.OpResolverType} == {
        "AUTO": 0,
        "BUILTIN": 1,
        "BUILTIN_REF": 2,
        "BUILTIN_WITHOUT_DEFAULT_DELEGATES": 3,
    }


@pytest.mark.parametrize("spell", [str, lambda path: path])
def test_opens_a_path(api, tmp_path, spell):
    (path := tmp_path / "model.tflite").write_bytes(models.arithmetic())
    interpreter = api.InterpreterWithCustomOps(model_path=spell(path), num_threads=2)
    interpreter.allocate_tensors()
    assert_array_equal(invoke(interpreter, X), Y)


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"model_path": "model.tflite", "model_content": b"x"},
        {"model_content": b""},
        {"model_path": "no such file.tflite"},
        {"model_path": "."},
        {"model_content": models.arithmetic()[:100]},
        {"model_content": b"some other kind of file"},
        {"model_content": models.arithmetic(), "num_threads": 0},
        {"model_content": models.arithmetic(), "num_threads": 1.5},
        {"model_content": models.arithmetic(), "experimental_op_resolver_type": 2},
    ],
)
def test_constructor_refusals(api, arguments):
    with pytest.raises(ValueError):
        api.Interpreter(**arguments)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_missing_delegate(api):
    with pytest.raises(OSError):
        api.load_delegate("no-such-delegate.so")


def test_details_are_fresh_and_need_no_allocation(api):
    interpreter = api.Interpreter(model_content=models.arithmetic())
    interpreter.get_input_details()[0]["shape"][0] = 7
    (details,) = interpreter.get_input_details()
    parameters = details.pop("quantization_parameters")
    expected = {"name": "x:0", "index": 0, "shape": [1, 3], "shape_signature": [-1, 3]}
    expected |= {"dtype": np.float32, "quantization": (0.0, 0), "sparsity_parameters": {}}
    assert_equal(details, expected)
    assert details["shape"].dtype == details["shape_signature"].dtype == np.int32
    assert (parameters["scales"].dtype, parameters["zero_points"].dtype) == (np.float32, np.int32)
    assert interpreter.num_subgraphs() == 1
    assert_array_equal(interpreter.get_tensor(1), models.OFFSETS)


@pytest.mark.parametrize("compress", [False, True])
def test_quantisation_details(api, compress):
    interpreter = api.Interpreter(
        model_content=models.quantised(), experimental_compress_quantization_zero_points=compress
    )
    x, weights = interpreter.get_tensor_details()[:2]
    assert x["quantization"] == (0.5, -3)
    assert [type(number) for number in x["quantization"]] == [float, int]
    assert weights["quantization"] == (0.0, 0)
    assert weights["quantization_parameters"]["scales"].tolist() == [0.25, 0.125]
    assert weights["quantization_parameters"]["zero_points"].tolist() == [0] * (2 - compress)
    assert interpreter.experimental_compress_quantization_zero_points is compress


@pytest.mark.parametrize(
    "path", each_shared("corpus/[fk]*.tflite") + each_shared("corpus/*se.tflite")
)
def test_real_models_are_described_alike(official, path):
    ours, theirs = interp.Interpreter(path), official.Interpreter(str(path))
    for mine, other in zip(ours.get_tensor_details(), theirs.get_tensor_details(), strict=True):
        if other["quantization_parameters"]["block_size"]:  # It lists no zero points if all are 0.
            other["quantization_parameters"]["zero_points"] = 0
        assert_equal(mine, other)
    assert_equal(ours._get_ops_details(), theirs._get_ops_details())
    assert ours.get_signature_list() == theirs.get_signature_list()
    assert ours._get_full_signature_list() == theirs._get_full_signature_list()


def test_values_are_copied_both_ways(opened):
    interpreter, x = opened(models.arithmetic()), X.copy()
    interpreter.set_tensor(np.int64(0), x)
    x[...] = 0
    interpreter.invoke()
    interpreter.get_tensor(3)[...] = 0
    assert_array_equal(interpreter.get_tensor(np.int32(3)), Y)


@pytest.mark.parametrize("value", [np.float32([[1, 0, 2, 0, 3, 0]])[:, ::2], [X[0]]])
def test_accepted_values(opened, value):
    assert_array_equal(invoke(opened(models.arithmetic()), value), Y)


@pytest.mark.parametrize("value", [np.float64(X), [[1.0, 2.0, 3.0]], X[0], X[:, :1], np.int32(X)])
def test_nothing_is_cast_or_broadcast(opened, value):
    with pytest.raises(ValueError, match=r"^Cannot set tensor:"):
        opened(models.arithmetic()).set_tensor(0, value)


def test_scalars_and_empty_tensors(opened):
    result = invoke(opened(models.one_node("ABS", ((),))), np.float32(-2))
    assert (type(result), result) == (np.float32, 2)
    assert invoke(opened(models.one_node("ABS", ((0, 2),))), np.zeros((0, 2), "f4")).shape == (0, 2)


@pytest.mark.parametrize(
    "call",
    [
        lambda it, index: it.get_tensor(index),
        lambda it, index: it.get_tensor(0, index),
        lambda it, index: it.set_tensor(index, X),
        lambda it, index: it.tensor(index)(),
        lambda it, index: it.get_tensor_details(index),
        lambda it, index: it._get_op_details(index),
        lambda it, index: it._get_tensor_details(index, 0),
    ],
)
@pytest.mark.parametrize("index", [-1, 99])
def test_bad_indices(opened, call, index):
    interpreter = opened(models.arithmetic())
    invoke(interpreter, X)
    with pytest.raises(ValueError):
        call(interpreter, index)


@pytest.mark.parametrize("index", ["x", 0.0, None])
def test_indices_are_integers(opened, index):
    interpreter = opened(models.arithmetic())
    invoke(interpreter, X)
    with pytest.raises(TypeError):
        interpreter.get_tensor(index)
    with pytest.raises(TypeError):
        interpreter.set_tensor(index, X)


def test_views(opened):
    interpreter = opened(models.arithmetic())
    x, y, _ = interpreter.tensor(0), interpreter.tensor(3), interpreter.tensor(99)
    x()[0][:] = X[0]
    interpreter.invoke()
    assert_array_equal(y(), Y)
    held = x()
    interpreter.set_tensor(0, -X)
    assert_array_equal(held, -X)


def test_preserved_intermediates(api, opened):
    interpreter = opened(
        models.arithmetic(),
        experimental_op_resolver_type=api.OpResolverType.BUILTIN_REF,
        experimental_preserve_all_tensors=True,
    )
    invoke(interpreter, X)
    assert_array_equal(interpreter.get_tensor(2), X + models.OFFSETS)


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (np.array(["a", "été"]), "été".encode()),
        (np.array([b"a", b"bc"]), b"bc"),
        (np.array(["a", b"b\0c\0"], object), b"b\0c\0"),
    ],
)
def test_strings(opened, texts, expected):
    inputs = ((2,), DType.STRING), ((1,), DType.INT32)
    interpreter = opened(models.one_node("GATHER", *inputs, dtype=DType.STRING))
    result = invoke(interpreter, texts, np.int32([1]))
    assert (result.dtype, result.tolist()) == (object, [expected])
    assert interpreter.get_input_details()[0]["dtype"] is np.bytes_
    for refused in (["a", "b"], np.float32([1, 2])):
        with pytest.raises(ValueError):
            interpreter.set_tensor(0, refused)


def test_when_shapes_change(opened):
    def shapes():
        details = interpreter.get_input_details() + interpreter.get_output_details()
        assert details[0]["shape_signature"].tolist() == [-1, 3]
        return [entry["shape"].tolist() for entry in details]

    interpreter = opened(models.arithmetic())
    assert interpreter.resize_tensor_input(0, [2, 3], strict=True) is None
    assert shapes() == [[2, 3], [1, 3]]
    interpreter.resize_tensor_input(3, [2, 3])
    interpreter.allocate_tensors()
    assert shapes() == [[2, 3], [2, 3]]
    interpreter.resize_tensor_input(0, np.array([2, 2, 3]))
    interpreter.allocate_tensors()
    assert_array_equal(invoke(interpreter, np.tile(X, (2, 2, 1))), np.tile(Y, (2, 2, 1)))


def test_shapes_that_depend_on_data(opened):
    interpreter = opened(models.one_node("WHERE", ((3,), DType.BOOL), dtype=DType.INT64))
    for mask in ([True, False, True], [False, True, False]):
        assert_array_equal(invoke(interpreter, np.array(mask)), np.argwhere(mask))
        assert interpreter.get_output_details()[0]["shape"].tolist() == [sum(mask), 1]


@pytest.mark.parametrize(
    "arguments", [(0, [1, 4], True), (0, [1, 1, 3], True), (99, [1]), (0, [-1, 3]), (1, [4])]
)
def test_resize_refusals(opened, arguments):
    with pytest.raises(RuntimeError):
        opened(models.arithmetic()).resize_tensor_input(*arguments)


def test_faults_found_at_allocation(api):
    incompatible = api.Interpreter(model_content=models.arithmetic())
    incompatible.resize_tensor_input(0, [1, 4])
    for interpreter in (
        incompatible,
        api.Interpreter(model_content=models.one_node("Mine", ((1,),), custom_options=b"")),
        api.Interpreter(model_content=models.one_node("FlexReadFile", ((1,),), custom_options=b"")),
    ):
        with pytest.raises(RuntimeError):
            interpreter.allocate_tensors()


def test_usable_after_a_kernel_fails(opened):
    interpreter = opened(models.one_node("GATHER", ((3,),), ((1,), DType.INT32)))
    with pytest.raises(RuntimeError):
        invoke(interpreter, X[0], np.int32([3]))
    assert invoke(interpreter, X[0], np.int32([2])) == 3


def test_variable_tensors(opened):
    interpreter = opened(models.running_sum())
    assert [invoke(interpreter, ONES).max() for _ in range(2)] == [1, 2]
    interpreter.resize_tensor_input(0, ONES.shape)
    interpreter.allocate_tensors()
    assert_array_equal(interpreter.get_tensor(1), [[2, 2]])
    interpreter.set_tensor(1, np.float32([[5, 6]]))
    assert_array_equal(invoke(interpreter, ONES), [[[6, 7]]])
    assert interpreter.reset_all_variables() is None
    assert invoke(interpreter, ONES).max() == 1
    interpreter.resize_tensor_input(0, [1, 2, 2])
    interpreter.allocate_tensors()
    assert_array_equal(invoke(interpreter, np.ones((1, 2, 2), "f4")), [[[1, 1], [2, 2]]])


def test_resource_variables_survive_a_reset(opened):
    interpreter, inputs = opened(models.counter()), (np.float32([1]), np.int32([0]))
    assert invoke(interpreter, *inputs) == 11
    interpreter.reset_all_variables()
    interpreter.resize_tensor_input(1, [1, 1])
    interpreter.allocate_tensors()
    assert invoke(interpreter, inputs[0], np.int32([[0]])) == 12


def test_signatures(api):
    interpreter = api.Interpreter(model_content=models.two_signatures())
    listed = {"inputs": ["a", "b"], "outputs": ["result"]}
    assert interpreter.get_signature_list() == {"add": listed, "sub": listed}
    runner = interpreter.get_signature_runner("sub")
    assert_equal(runner(a=Y, b=X), {"result": Y - X})
    assert runner.get_input_details()["a"]["name"] == "SUB_a"
    assert runner.get_output_details()["result"]["shape"].tolist() == [1, 3]
    for key in (None, "mul"):
        with pytest.raises(ValueError):
            interpreter.get_signature_runner(key)
    for inputs in ({"a": X}, {"a": X, "c": X}, {"a": X, "b": np.float64(X)}):
        with pytest.raises(ValueError):
            runner(**inputs)
    with pytest.raises(AttributeError):
        runner(a=[1.0], b=[1.0])


def test_a_model_without_signatures(api):
    interpreter = api.Interpreter(model_content=models.quantised())
    assert interpreter.get_signature_list() == {}
    with pytest.raises(ValueError):
        interpreter.get_signature_runner()


def test_a_runner_shares_state_with_its_interpreter(opened):
    interpreter = opened(models.running_sum())
    runner = interpreter.get_signature_runner()
    assert [runner(x=ONES)["y"].max() for _ in range(2)] == [1, 2]
    assert_array_equal(interpreter.get_tensor(1), [[2, 2]])


def test_node_details(api):
    node = api.Interpreter(model_content=models.quantised())._get_op_details(0)
    expected = {"index": 0, "op_name": "FULLY_CONNECTED", "inputs": [0, 1, -1], "outputs": [2]}
    assert_equal(node, expected | {"operand_types": [np.int8] * 2, "result_types": [np.int8]})
