"""An opt-in import shim, so that programs written for the official runtimes use `interp`."""

from __future__ import annotations

import linecache
import os
import re
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec
from importlib.metadata import Distribution, DistributionFinder
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

import interp
from interp.arithmetic.profiles import Runtime
from interp.interpreter.constructor import checked_folder

__all__ = ["install"]

_defaults: dict[str, Any] = {}


class Interpreter(interp.Interpreter):
    """Gives the integer results of the official default, which applies XNNPACK."""

    _automatic_runtime = Runtime.XNNPACK

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **_defaults | options)


class InterpreterWithCustomOps(interp.InterpreterWithCustomOps, Interpreter):
    pass


class CompiledModel(interp.CompiledModel):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        chosen = {name: value for name, value in _defaults.items() if value is not None}
        super().__init__(*arguments, **chosen | options)


def _named(names: str) -> dict[str, Any]:
    return {name: getattr(interp, name) for name in names.split()}


_OPTIONS = _named(
    "CpuKernelMode CpuOptions GpuOptions HardwareAccelerator IntelOpenVinoOptions Options "
    "QualcommOptions"
)
_ENVIRONMENT = _named("Environment EnvironmentOptions")
_BUFFER = _named("TensorBuffer")
_EXPERIMENTAL = {"OpResolverType": interp.OpResolverType, "load_delegate": interp.load_delegate}
_CONTRACT = _EXPERIMENTAL | {
    "Delegate": interp.Delegate,
    "Interpreter": Interpreter,
    "InterpreterWithCustomOps": InterpreterWithCustomOps,
    "SignatureRunner": interp.SignatureRunner,
}
# What each module is to hold. A real module keeps all its other names.
_MODULES: dict[str, dict[str, Any]] = {
    "tflite_runtime": {},
    "tflite_runtime.interpreter": _CONTRACT,
    "ai_edge_litert": {},
    "ai_edge_litert.interpreter": _CONTRACT,
    "ai_edge_litert.compiled_model": {"CompiledModel": CompiledModel}
    | _OPTIONS
    | _ENVIRONMENT
    | _BUFFER,
    "ai_edge_litert.cpu_kernel_mode": _named("CpuKernelMode"),
    "ai_edge_litert.cpu_options": _named("CpuKernelMode CpuOptions"),
    "ai_edge_litert.environment": _ENVIRONMENT,
    "ai_edge_litert.gpu_options": _named("GpuOptions"),
    "ai_edge_litert.hardware_accelerator": _named("HardwareAccelerator"),
    "ai_edge_litert.options": _OPTIONS,
    "ai_edge_litert.tensor_buffer": _BUFFER,
    "tensorflow": {},
    "tensorflow.lite": {"Interpreter": Interpreter},
    "tensorflow.lite.experimental": _EXPERIMENTAL,
    "tensorflow.lite.python": {},
    "tensorflow.lite.python.interpreter": _CONTRACT,
}
# Importing the real ones would load a native library, which may be the very thing that is broken.
_NEVER_REAL = (
    "tflite_runtime.interpreter",
    "ai_edge_litert.interpreter",
    "ai_edge_litert.compiled_model",
    "ai_edge_litert.environment",
    "ai_edge_litert.tensor_buffer",
)
# The newest release of each whose interpreter ours stands for.
_RELEASES = {"tflite_runtime": "2.18.0", "ai_edge_litert": "2.4.1", "tensorflow": "2.18.0"}


def install(
    *,
    backend: str = "auto",
    arithmetic: str | None = None,
    limits: interp.Limits | None = None,
    checkpoint_folder: str | os.PathLike[str] | None = None,
) -> None:
    """Make `tflite_runtime`, `ai_edge_litert` and `tensorflow.lite` give `interp`'s Interpreter.

    The arguments go to every interpreter that is made through those modules.
    """
    _defaults.update(backend=backend, arithmetic=arithmetic, limits=limits)
    _defaults.update(checkpoint_folder=checked_folder(checkpoint_folder))
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
        sys.meta_path.append(_Catalogue())  # Last, so that an installed package answers first.
    for name in _MODULES.keys() & sys.modules.keys():
        _patch(name, sys.modules[name])


def _children(name: str) -> list[str]:
    return [other for other in _MODULES if other.rpartition(".")[0] == name]


def _patch(name: str, module: object) -> None:
    if module is None:
        return
    for attribute, value in _MODULES[name].items():
        setattr(module, attribute, value)
    # The attribute `tensorflow.lite` of a real TensorFlow is not the module of that name.
    for child in _children(name):
        _patch(child, vars(module).get(child.rpartition(".")[2]))


class _StandIn:
    """Loads a module that is not installed."""

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__

        def missing(attribute: str) -> None:
            raise AttributeError(
                f"{name}.{attribute} is not available: interp stands in for only the interpreter"
            )

        vars(module).update(__getattr__=missing, __version__=_version(name.partition(".")[0]))
        _patch(name, module)
        for child in _children(name):
            __import__(child)


class _Patching:
    """Loads a real module, and then puts our classes in it."""

    def __init__(self, name: str, loader: Any) -> None:
        self._name, self._loader = name, loader

    def __getattr__(self, attribute: str) -> Any:
        return getattr(self._loader, attribute)

    def exec_module(self, module: ModuleType) -> None:
        self._loader.exec_module(module)
        _patch(self._name, sys.modules.get(self._name, module))


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _MODULES:
            return None
        others = (f for f in sys.meta_path if f is not self and hasattr(f, "find_spec"))
        found = (finder.find_spec(name, path, target) for finder in others)
        real = None if name in _NEVER_REAL else next(filter(None, found), None)
        if real and real.loader:
            real.loader = _Patching(name, real.loader)  # type: ignore[assignment]
            return real
        if name == "tensorflow" and _is_probing(sys._getframe(1)):
            return None
        spec = ModuleSpec(name, _StandIn(), is_package=bool(_children(name)))  # type: ignore[arg-type]
        if real:  # A namespace package, whose other modules must still be found.
            spec.submodule_search_locations = real.submodule_search_locations
        return spec


def _version(package: str) -> str:
    return f"{_RELEASES[package]}+interp.{interp.__version__}"


class _Listing(Distribution):
    def __init__(self, package: str) -> None:
        self._package = package

    def read_text(self, filename: str) -> str | None:
        name, version = self._package.replace("_", "-"), _version(self._package)
        text = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        return text if filename == "METADATA" else None

    def locate_file(self, path: str | os.PathLike[str]) -> Path:
        return Path(path)


class _Catalogue(DistributionFinder):
    """Answers `importlib.metadata`, which some programs ask before they run pip."""

    def find_spec(self, *_: object) -> None:
        return None

    def find_distributions(self, context: Any = None) -> Iterator[Distribution]:
        package = re.sub(r"[-_.]+", "_", getattr(context, "name", None) or "").lower()
        if package in _RELEASES:
            yield _Listing(package)


def _is_probing(frame: FrameType) -> bool:
    """Whether the importer can do without TensorFlow, and wants it for more than `lite`.

    Such a program would take the stand-in for the real thing, and prefer it to a TFLite runtime.
    """
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("importlib"):
        frame = frame.f_back
    guarded = {"ImportError", "ModuleNotFoundError"} & set(frame.f_code.co_names)
    source = "".join(linecache.getlines(frame.f_code.co_filename, frame.f_globals))
    return bool(guarded and source) and not re.search(r"\.lite\b|\bimport\s+lite\b", source)


_FINDER = _Finder()
