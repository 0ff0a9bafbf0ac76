"""The options of the official `CompiledModel`. Those for a GPU or an NPU have no effect."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import IntEnum, IntFlag
from types import SimpleNamespace
from typing import Any

from interp.errors import InputError


class HardwareAccelerator(IntFlag):
    CPU = 1
    GPU = 2
    NPU = 4


class CpuKernelMode(IntEnum):
    DELEGATE = 0
    XNNPACK = 0
    REFERENCE = 1
    BUILTIN = 2


@dataclass
class CpuOptions:
    """`kernel_mode` chooses the arithmetic, and 0 threads mean one. The rest tune delegates."""

    num_threads: int = 0
    kernel_mode: CpuKernelMode | None = None
    enable_ynnpack: bool = False
    xnnpack_flags: int | None = None
    xnnpack_weight_cache_path: str = ""


@dataclass
class GpuOptions:
    enforce_f32: bool = False
    constant_tensor_sharing: bool = False
    infinite_float_capping: bool = False
    benchmark_mode: bool = False
    allow_src_quantized_fc_conv_ops: bool = False
    hint_waiting_for_completion: bool = False


def _choices(names: str) -> Any:
    return IntEnum("Choice", names, start=0)


_POWER_MODES = (
    "DEFAULT SUSTAINED_HIGH_PERFORMANCE BURST HIGH_PERFORMANCE POWER_SAVER LOW_POWER_SAVER "
    "HIGH_POWER_SAVER LOW_BALANCED BALANCED"
)


class QualcommOptions(SimpleNamespace):
    LOG_LEVEL = _choices("OFF ERROR WARN INFO VERBOSE DEBUG")
    HTP_PERFORMANCE_MODE = _choices(f"{_POWER_MODES} EXTREME_POWER_SAVER")
    DSP_PERFORMANCE_MODE = _choices(_POWER_MODES)
    PROFILING = _choices("OFF BASIC DETAILED LINTING OPTRACE")
    OPTIMIZATION_LEVEL = _choices(
        "OPTIMIZE_FOR_INFERENCE OPTIMIZE_FOR_PREPARE OPTIMIZE_FOR_INFERENCE_O3"
    )
    GRAPH_PRIORITY = _choices("DEFAULT LOW NORMAL NORMAL_HIGH HIGH")
    BACKEND = _choices("UNDEFINED GPU HTP DSP IR")
    GRAPH_IO_TENSOR_MEM_TYPE = _choices("RAW MEM_HANDLE")


class IntelOpenVinoOptions(SimpleNamespace):
    GRAPH_BACKEND = _choices("CPU GPU NPU")
    PERFORMANCE_MODE = _choices("LATENCY THROUGHPUT CUMULATIVE_THROUGHPUT")


@dataclass
class Options:
    hardware_accelerators: HardwareAccelerator = HardwareAccelerator.CPU
    cpu_options: CpuOptions = field(default_factory=CpuOptions)
    gpu_options: GpuOptions = field(default_factory=GpuOptions)
    qualcomm_options: QualcommOptions = field(default_factory=QualcommOptions)
    intel_openvino_options: IntelOpenVinoOptions = field(default_factory=IntelOpenVinoOptions)

    def __post_init__(self) -> None:
        self.cpu_options = self.cpu_options or CpuOptions()

    @classmethod
    def create(cls) -> Options:
        return cls()


@dataclass(frozen=True)
class EnvironmentOptions:
    runtime_path: str | None = None
    compiler_plugin_path: str = ""
    dispatch_library_path: str = ""
    compiler_cache_dir: str = ""


@dataclass
class Environment:
    """Where the official runtime finds its libraries. `interp` needs none."""

    options: EnvironmentOptions

    @classmethod
    def create(cls, options: EnvironmentOptions | str | None = None, **paths: Any) -> Environment:
        if isinstance(options, str) and paths.get("runtime_path") is None:
            options, paths = None, paths | {"runtime_path": options}
        if isinstance(options, str) or (options is not None and any(paths.values())):
            raise InputError("give either options or paths, and each only once")
        return cls(options or EnvironmentOptions(**paths))

    def close(self) -> None:
        pass

    def __enter__(self) -> Environment:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
