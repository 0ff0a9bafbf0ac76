"""From a kernel to the address of its machine code."""

import ctypes
import hashlib
import os
from collections.abc import Callable
from functools import cache
from itertools import chain
from pathlib import Path
from threading import RLock
from typing import Any

import llvmlite
from llvmlite import binding as llvm

from interp.jit.emit import Code, Microkernel, Target
from interp.jit.native import cache as object_cache
from interp.jit.native.host import require_executable_memory, runnable_targets

_SIGNATURE = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 5)

_lock = RLock()
_addresses: dict[tuple[Microkernel, tuple[str, ...], str], int] = {}


def function_address(kernel: Microkernel, names: tuple[str, ...], target: Target) -> int:
    """Each kernel is compiled and loaded once in a process, and stays for all models to share."""
    key = (kernel, names, target.name)
    with _lock:
        if key not in _addresses:
            symbol = symbol_for(kernel, names, target)
            code = object_cache.load(symbol)
            if code is None:
                code = object_code(kernel, names, target)
                object_cache.save(symbol, code)
            require_executable_memory()
            engine = _engine()
            engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            engine.finalize_object()
            _addresses[key] = engine.get_function_address(symbol)
        return _addresses[key]


def callable_function(
    kernel: Microkernel, names: tuple[str, ...], target: Target
) -> Callable[..., int]:
    """A function of (arguments, begin, end, scratch) that releases the GIL while it runs."""
    return _SIGNATURE(function_address(kernel, names, target))


def symbol_for(kernel: Microkernel, names: tuple[str, ...], target: Target) -> str:
    description = repr((_emitter_version(), target, type(kernel).__module__, kernel, names))
    return f"{type(kernel).__name__}_{hashlib.sha256(description.encode()).hexdigest()[:32]}"


def object_code(kernel: Microkernel, names: tuple[str, ...], target: Target) -> bytes:
    return bytes(_machine(target).emit_object(_optimized_module(kernel, names, target)))


def _optimized_module(kernel: Microkernel, names: tuple[str, ...], target: Target) -> Any:
    code, machine = Code(target, names), _machine(target)
    kernel.emit(code)
    header = f'target triple = "{machine.triple}"\ntarget datalayout = "{machine.target_data}"\n'
    text = header + code.module(symbol_for(kernel, names, target))
    module = llvm.parse_assembly(text, llvm.create_context())
    module.verify()
    # Kernels are vectorised and unrolled by hand, so a few passes are enough.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(1)))
    return module


@cache
def _emitter_version() -> str:
    """Changes with any source file that can shape the code, so a stale object is never found."""
    digest = hashlib.sha256(f"{llvmlite.__version__} {llvm.get_process_triple()}".encode())
    package = Path(__file__).parents[2]
    layers = (os.walk(package / layer) for layer in ("arithmetic", "kernels", "passes", "jit"))
    for folder, _, names in sorted(chain(*layers)):
        for name in sorted(name for name in names if name.endswith(".py")):
            with open(os.path.join(folder, name), "rb", buffering=0) as file:
                digest.update(file.read())
    return digest.hexdigest()


def _new_machine(target: Target) -> Any:
    native = any(target.architecture == other.architecture for other in runnable_targets().values())
    if native:  # The other targets would cost megabytes of memory.
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
    else:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    triple = llvm.get_process_triple() if native else f"{target.architecture}-unknown-linux-gnu"
    return llvm.Target.from_triple(triple).create_target_machine(
        cpu=target.cpu,
        features=target.host_features or ",".join(f"+{name}" for name in target.features),
        opt=2,
        reloc="static" if target.is_x86 else "default",
        jit=True,
    )


_machine = cache(_new_machine)


@cache
def _engine() -> Any:
    machine = _new_machine(next(iter(runnable_targets().values())))
    empty = llvm.parse_assembly("")
    engine = llvm.create_mcjit_compiler(empty, machine)
    engine.remove_module(empty)  # Or it would be compiled, which a warm cache should spare.
    return engine
