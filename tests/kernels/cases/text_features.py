import numpy as np

from interp.graph import DType
from tests.support.cases import constant, given, random_values, result, single


def cases():
    rng = np.random.default_rng(0)
    sentence = given(np.array([b"the quick  brown\tfox jumps over it "], object))
    for size, skip, every in [(1, 0, 0), (2, 0, 1), (3, 2, 0), (3, 1, 1), (7, 0, 0)]:
        options = {"ngram_size": size, "max_skip_size": skip, "include_all_ngrams": bool(every)}
        yield single(f"{size} {skip} {every}", "SKIP_GRAM", [sentence], **options)

    seeds, output = constant(random_values(rng, (3, 8))), result(DType.INT32)
    # With the seed's four bytes, the widths lie on each side of every change in the hash's method.
    for width in (1, 4, 12, 13, 28, 29, 60, 61, 124, 200):
        rows = given(random_values(rng, (3, width), DType.UINT8))
        yield single(f"{width} bytes", "LSH_PROJECTION", [seeds, rows], output, type="DENSE")
    for dtype in (DType.INT32, DType.FLOAT32, DType.STRING):
        weighted = [seeds, given(random_values(rng, 5, dtype)), given(random_values(rng, 5))]
        yield single(f"sparse {dtype}", "LSH_PROJECTION", weighted, output, type="SPARSE")
