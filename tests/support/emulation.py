"""Runs the code for AVX-512 and VNNI on a processor that has only AVX2.

LLVM divides wide vectors by itself. The few instructions that the kernels name are written out
here, from Intel's definitions. `EMULATE=avx512vnni pytest` runs any of the tests so.
"""

from dataclasses import replace

import pytest

from interp.jit.emit import I8, I16, I32, U8, Code, Value
from interp.jit.emit.targets import TARGETS
from interp.jit.native import compiler, host

EMULATED = {
    "avx512vnni": replace(TARGETS["avx512vnni"], cpu="emulated", host_features="+avx512vbmi"),
    "avx512": replace(TARGETS["avx512"], cpu="emulated"),
    "avxvnni": replace(TARGETS["avxvnni"], cpu="emulated"),
}

# These work on each 128 bits alone, so AVX2's do for each half.
_BY_HALVES = {
    "pmaddw.d.512": "avx2.pmadd.wd",
    "pmaddubs.w.512": "avx2.pmadd.ub.sw",
    "pshuf.b.512": "avx2.pshuf.b",
    "mask.cvtps2dq.512": "avx.cvt.ps2dq.256",
    **{f"{op}.512": f"avx2.{op}" for op in ("packssdw", "packsswb", "packusdw", "packuswb")},
}
_DOT_TYPES = {"vpdpbusd": (U8, I8), "vpdpwssd": (I16, I16)}


def _half(value, number):
    count = value.type.lanes // 2
    return value.shuffle(range(number * count, (number + 1) * count))


def _dot(sums, left, right, types):
    products = left.reinterpret(types[0]).to(I32) * right.reinterpret(types[1]).to(I32)
    group = products.type.lanes // sums.type.lanes
    for first in range(group):
        sums += products.shuffle(range(first, products.type.lanes, group))
    return sums


def _permute(first, indices, second):
    both, result = first.joined(second), first
    for lane in range(first.type.lanes):
        result = result.with_lane(lane, both.lane(indices.lane(lane) & both.type.lanes - 1))
    return result


def _store_masked(code, function, value, place, alignment, mask):
    """LLVM would take seconds to write a branch for each lane."""
    lanes = value.type.lanes
    spilled, chosen = code.local(place.element, lanes), code.local(U8, lanes)
    spilled.store(value)
    chosen.store(mask.to(U8))
    for lane in code.range(lanes):
        with code.when(chosen[lane].differs(0)):
            place[lane] = spilled[lane]


def emulate(patch, name):
    """Make this the best target that the machine runs. `patch` is a `pytest.MonkeyPatch`."""
    native = host.runnable_targets()
    if "avx2" not in native:
        pytest.skip("the emulation needs AVX2")
    call, call_void, assembly = Code.call, Code.call_void, Value._through_assembly
    real_machine = compiler._machine

    def emulated_call(code, function, result, *operands):
        instruction = function.removeprefix("llvm.x86.avx512.")
        if code.target.cpu != "emulated" or instruction == function:
            return call(code, function, result, *operands)
        if instruction.startswith("vpermi2var"):
            return _permute(*operands)
        if instruction not in _BY_HALVES:
            return _dot(*operands, _DOT_TYPES[instruction.partition(".")[0]])
        narrow, given = (
            f"llvm.x86.{_BY_HALVES[instruction]}",
            operands[: 1 if "cvt" in instruction else 2],
        )
        half_result = result.scalar.vector(result.lanes // 2)
        low, high = (call(code, narrow, half_result, *(_half(x, n) for x in given)) for n in (0, 1))
        return low.joined(high)

    def emulated_void(code, function, *operands):
        is_masked = code.target.cpu == "emulated" and function.startswith("llvm.masked.store")
        (_store_masked if is_masked else call_void)(code, function, *operands)

    def emulated_assembly(value, *kind):
        return value if value.code.target.cpu == "emulated" else assembly(value, *kind)

    def machine(target):
        return real_machine(native["avx2"] if target.cpu == "emulated" else target)

    targets = {name: EMULATED[name]} | {k: v for k, v in native.items() if k != name}
    patch.delenv("INTERP_TARGET", raising=False)
    patch.setattr(Code, "call", emulated_call)
    patch.setattr(Code, "call_void", emulated_void)
    patch.setattr(Value, "_through_assembly", emulated_assembly)
    patch.setattr(compiler, "_machine", machine)
    patch.setattr(host, "runnable_targets", lambda: targets)
