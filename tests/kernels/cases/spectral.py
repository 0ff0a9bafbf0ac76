import numpy as np
from flatbuffers import flexbuffers

from interp.graph import DType
from tests.support.cases import constant, given, random_values, result, single


def _custom(name, op, operands, **options):
    return single(name, op, operands, custom_options=bytes(flexbuffers.Dumps(options)))


def cases():
    rng = np.random.default_rng(0)
    for shape, lengths in [
        ((4, 8), constant([4, 8])),
        ((2, 3, 5, 6), constant([8, 4])),
        ((3, 1, 30), given([1, 32])),
    ]:
        operands = [given(random_values(rng, shape)), lengths]
        yield single(f"{shape}", "RFFT2D", operands, result(DType.COMPLEX64))

    for samples, channels, window, stride, squared in [
        (400, 1, 64, 32, True),
        (300, 2, 50, 70, False),
        (2, 1, 2, 1, True),
    ]:
        sound = [given(random_values(rng, (samples, channels)))]
        options = {"window_size": window, "stride": stride, "magnitude_squared": squared}
        yield _custom(f"window {window}", "AudioSpectrogram", sound, **options)

    power = random_values(rng, (2, 3, 129)) ** 2
    power[0, 0] = 0
    for rate, low, high, bands, coefficients in [
        (16000, 20, 4000, 40, 13),
        (8000, 0, 4000, 10, 10),
        (44100, 300, 3000, 40, 1),
        (6000, 20, 4000, 40, 13),
    ]:
        yield _custom(
            f"rate {rate}",
            "Mfcc",
            [given(power), given([rate])],
            lower_frequency_limit=low,
            upper_frequency_limit=high,
            filterbank_channel_count=bands,
            dct_coefficient_count=coefficients,
        )
