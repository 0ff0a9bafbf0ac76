"""All that needs LLVM. It is imported only for what the cache does not have."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from llvmlite import binding as llvm

from interp.jit.emit import Code, Microkernel, Target

check_executable_memory = llvm.check_jit_execution


def architecture() -> str:
    return str(llvm.get_process_triple()).partition("-")[0].replace("arm64", "aarch64")


def describe_processor() -> list[str]:
    """Its architecture; and on x86 its name, and each feature with a sign."""
    if architecture() != "x86_64":
        return [architecture(), "", ""]
    return [architecture(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()]


def object_code(kernel: Microkernel, names: Sequence[str], target: Target, symbol: str) -> bytes:
    code, machine = Code(target, names), _machine(target)
    kernel.emit(code)
    header = f'target triple = "{machine.triple}"\ntarget datalayout = "{machine.target_data}"\n'
    module = llvm.parse_assembly(header + code.module(symbol), llvm.create_context())
    module.verify()
    # Kernels are vectorised and unrolled by hand, so a few passes are enough.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(1)))
    return bytes(machine.emit_object(module))


def load(code: bytes, symbol: str) -> int:
    engine = _engine()
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return int(engine.get_function_address(symbol))


def _llvm_target(wanted: str) -> Any:
    if wanted == architecture():  # The other targets would cost megabytes of memory.
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        return llvm.Target.from_triple(llvm.get_process_triple())
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(f"{wanted}-unknown-linux-gnu")


@cache
def _machine(target: Target) -> Any:
    return _llvm_target(target.architecture).create_target_machine(
        cpu=target.cpu,
        features=target.host_features or ",".join(f"+{name}" for name in target.features),
        opt=2,
        reloc="static" if target.is_x86 else "default",
        jit=True,
    )


@cache
def _engine() -> Any:
    empty = llvm.parse_assembly("")
    machine = _llvm_target(architecture()).create_target_machine(jit=True)
    engine = llvm.create_mcjit_compiler(empty, machine)
    engine.remove_module(empty)  # Or it would be compiled, which a warm cache should spare.
    return engine
