import numpy as np
from flatbuffers import flexbuffers

from interp.graph import DType
from tests.support.cases import constant, given, random_values, result, single

I16, I32, U32, U64 = DType.INT16, DType.INT32, DType.UINT32, DType.UINT64


def _signal(op, name, operands, types, **options):
    encoded = bytes(flexbuffers.Dumps(dict(sorted(options.items()))))
    outputs = [result(dtype) for dtype in types]
    case = single(name, f"Signal{op}", operands, outputs, invokes=3, custom_options=encoded)
    return case.but(profiles=("micro",))


def _of_every_size(rng, bits, count=600):
    values = rng.integers(0, 2**bits, count, np.uint64) >> rng.integers(0, bits, count, np.uint64)
    return np.append(values, np.array([0, 1, 2, 3, 2**32 - 1, 2**bits - 1], np.uint64))


def cases():
    rng = np.random.default_rng(0)
    sound = random_values(rng, (2, 60), I16)
    yield _signal("Window", "", [given(sound), constant(sound[0] // 4)], [I16], shift=12)
    for divisor in (1, 300, 2**16):
        quiet = given(np.trunc(sound[0] / divisor), dtype=I16)
        yield _signal("FftAutoScale", f"{divisor}", [quiet], [I16, I32])
    for length in (64, 128, 512):
        yield _signal("Rfft", f"{length}", [given(sound)], [I16], T=I16.value, fft_length=length)
    yield _signal("Energy", "", [given(sound[0])], [U32], start_index=0, end_index=30)

    levels = given(_of_every_size(rng, 32), dtype=U32)
    weights = [constant(rng.integers(0, 4096, 20), dtype=I16) for _ in range(2)]
    bands = [constant(v, dtype=I16) for v in ([1, 4, 4, 9], [0, 4, 8, 12], [4, 0, 4, 8])]
    yield _signal("FilterBank", "", [levels, *weights, *bands], [U64], num_channels=3)
    roots = _of_every_size(rng, 32)
    squares = np.concatenate(
        [_of_every_size(rng, 64), roots**2 - 1, roots**2 + roots, roots**2 + roots + 1]
    )
    for bits in (0, 3):
        yield _signal("FilterBankSquareRoot", f"{bits}", [given(squares), given(bits)], [U32])
    for clamping in (False, True):
        case = _signal(
            "FilterBankSpectralSubtraction",
            f"clamping {clamping}",
            [levels],
            [U32, U32],
            alternate_one_minus_smoothing=15401,
            alternate_smoothing=983,
            clamping=clamping,
            min_signal_remaining=819,
            num_channels=levels.values.size,
            one_minus_smoothing=15975,
            smoothing=409,
            smoothing_bits=10,
            spectral_subtraction_bits=14,
        )
        yield case.but(steps=[[rng.permutation(levels.values)] for _ in range(3)])
    noise, gains = given(rng.permutation(levels.values)), constant(random_values(rng, 125, I16))
    yield _signal("PCAN", "", [levels, noise, gains], [U32], snr_shift=6)
    segments = given(np.append(levels.values, np.arange(2**16, 2**17, 257)), dtype=U32)
    for bits, scale in ((3, 64), (0, 2900)):
        options = {"input_correction_bits": bits, "output_scale": scale}
        yield _signal("FilterBankLog", f"{scale}", [segments], [I16], **options)
