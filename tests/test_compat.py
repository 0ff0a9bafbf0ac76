"""The import shim, `interp exec`, and what running a model needs of its surroundings."""

from pathlib import Path
from textwrap import dedent

import pytest

from tests.interpreter import models
from tests.support.children import run_python
from tests.support.shared import ROOT

# An exact tie, which XNNPACK's arithmetic rounds to 0 and the reference's to 1.
TIE = """
def tie(make, **options):
    (y,) = make("m.tflite", **options).run([[1, -3]]).values()
    return int(y[0, 0])
"""
WITHOUT_RUNTIMES = """
import sys
from importlib.machinery import PathFinder

class Hiding(PathFinder):
    @classmethod
    def find_spec(cls, name, *rest):
        hidden = ("tensorflow", "tflite_runtime", "ai_edge_litert")
        return None if name in hidden else super().find_spec(name, *rest)

sys.meta_path[sys.meta_path.index(PathFinder)] = Hiding
import interp.compat
"""


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.tflite").write_bytes(models.quantised())


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(dedent(text))


def python(*arguments, status=0):
    done = run_python(*arguments)
    assert done.returncode == status, done.stderr
    return done.stderr if status else done.stdout.strip()


def program(*parts):
    write({"main.py": "".join(map(dedent, parts))})
    return python("main.py")


def test_every_spelling_of_the_import():
    body = """
    from importlib.util import find_spec
    assert find_spec("tflite_runtime") is None
    interp.compat.install(backend="numpy")
    interp.compat.install(backend="numpy")
    for name in ("tflite_runtime.interpreter", "ai_edge_litert", "tensorflow", "tensorflow.lite"):
        assert find_spec(name).name == name
    import tflite_runtime.interpreter as tflite
    import tensorflow as tf
    from ai_edge_litert.interpreter import Interpreter, InterpreterWithCustomOps
    from tensorflow import lite
    from tensorflow.lite.python import interpreter
    assert find_spec("tensorflow") and not hasattr(tf, "keras")
    classes = tflite.Interpreter, tf.lite.Interpreter, lite.Interpreter, interpreter.Interpreter
    assert set(classes) == {Interpreter}
    reference = tf.lite.experimental.OpResolverType.BUILTIN_REF
    print(
        tie(Interpreter),
        tie(lambda path: InterpreterWithCustomOps(model_path=path)),
        tie(Interpreter, experimental_op_resolver_type=reference),
        tie(interp.Interpreter),
    )
    """
    assert program(WITHOUT_RUNTIMES, TIE, body) == "0 0 1 1"


def test_the_packages_seem_installed_so_that_no_program_runs_pip():
    write({"tensorflow-1.0.dist-info/METADATA": "Name: tensorflow\nVersion: 1.0"})
    body = """
    from importlib import metadata
    sys.path[1:] = [path for path in sys.path if "site-packages" not in path]
    interp.compat.install()
    import ai_edge_litert
    assert metadata.version("ai-edge-litert") == ai_edge_litert.__version__
    names = "tflite_runtime", "AI-Edge-LiteRT", "tensorflow"
    print(*(metadata.version(name).partition("+")[0] for name in names), end=" ")
    print(metadata.metadata("tflite_runtime")["Name"], [*metadata.distributions(name="keras")])
    """
    assert program(WITHOUT_RUNTIMES, body) == "2.18.0 2.4.1 1.0 tflite-runtime []"


def test_a_probe_for_the_whole_of_tensorflow_still_fails():
    probe = "try:\n import tensorflow as tf\n found = {}\nexcept ImportError:\n found = False"
    write({"wants_keras.py": probe.format(True), "wants_less.py": probe.format("bool(tf.lite)")})
    body = """
    interp.compat.install()
    import wants_keras, wants_less
    print(wants_keras.found, wants_less.found)
    """
    assert program(WITHOUT_RUNTIMES, body) == "False True"


@pytest.mark.parametrize("first", ["", "import tensorflow"])
def test_the_rest_of_a_real_package_stays(first):
    write(
        {
            "tensorflow/__init__.py": "import tensorflow.lite\nfrom .api import lite\nkeras = 1",
            "tensorflow/api/__init__.py": "",
            "tensorflow/api/lite.py": "Interpreter, TFLiteConverter = None, 2",
            "tensorflow/lite/tools.py": "value = 3",
            "tflite_runtime/__init__.py": "__version__ = 4",
            "tflite_runtime/interpreter.py": "raise ImportError('built for another NumPy')",
        }
    )
    body = """
    import interp.compat
    interp.compat.install(backend="numpy")
    import tensorflow as tf, tflite_runtime.interpreter
    from tensorflow.lite import Interpreter, tools
    assert tf.lite.Interpreter is Interpreter is tflite_runtime.interpreter.Interpreter
    print(tie(Interpreter), tf.keras, tf.lite.TFLiteConverter, tools.value, end=" ")
    print(tflite_runtime.__version__)
    """
    assert program(first, TIE, body) == "0 1 2 3 4"


def test_exec_reaches_spawned_children_and_passes_arguments_on():
    script = """
    import multiprocessing, sys
    import neighbour
    from tflite_runtime.interpreter import Interpreter

    def work():
        return tie(Interpreter)

    if __name__ == "__main__":
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            print(sys.argv, work(), pool.apply_async(work).get(120))
    """
    write({"app/script.py": TIE + dedent(script), "app/neighbour.py": ""})
    options = "--backend", "numpy", "--arithmetic", "reference"
    printed = python("-m", "interp", "exec", *options, "app/script.py", "--help", "-m")
    assert printed == "['app/script.py', '--help', '-m'] 1 1"


def test_exec_ends_as_the_program_does():
    write({"tool.py": "import tflite_runtime\nraise SystemExit(7)", "faulty.py": "open('absent')"})
    assert not python("-m", "interp", "exec", "-m", "tool", status=7)
    assert "FileNotFoundError" in python("-m", "interp", "exec", "faulty.py", status=1)
    assert "does not exist" in python("-m", "interp", "exec", "absent.py", status=2)


def test_the_numpy_backend_needs_no_threads_ctypes_mmap_or_extras():
    body = f"""
    import _thread, sys, threading
    absent = "ctypes _ctypes mmap llvmlite click rich PIL multiprocessing"
    sys.modules.update(dict.fromkeys(absent.split()))
    threading.Thread.start = _thread.start_new_thread = None
    import numpy, interp
    with open({str(ROOT / "models/digits_bilstm.tflite")!r}, "rb") as file:
        interpreter = interp.Interpreter(model_content=file.read())
    sample = numpy.load({str(ROOT / "models/digits_sample.npy")!r})
    print(interpreter.run(sample)["digit"].argmax())
    """
    assert program(body) == "6"


@pytest.mark.parametrize("prelude", ["import interp.compat\n", WITHOUT_RUNTIMES])
def test_compiled_model_comes_from_the_official_modules(prelude):
    program = """
interp.compat.install(backend="numpy")
import numpy as np
from ai_edge_litert.compiled_model import CompiledModel, CpuOptions
from ai_edge_litert.hardware_accelerator import HardwareAccelerator
from ai_edge_litert.options import Options
from ai_edge_litert.tensor_buffer import TensorBuffer

model = CompiledModel.from_file("m.tflite", options=Options(HardwareAccelerator.CPU, CpuOptions(2)))
(y,) = model.create_output_buffers(0)
model.run_by_index(0, [TensorBuffer.create_from_host_memory(np.int8([1, -3]))], [y])
print(isinstance(model, interp.CompiledModel), model.is_fully_accelerated(), y.read(1, np.int8))
"""
    assert python("-c", prelude + program) == "True False [0]"
