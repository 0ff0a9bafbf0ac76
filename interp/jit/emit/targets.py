"""What the generated code may assume about a processor."""

from interp.frozen import frozen


@frozen
class Target:
    name: str
    architecture: str
    features: tuple[str, ...]  # In LLVM's spelling; the processor must have them all.
    vector_bytes: int
    registers: int
    byte_dot: bool = False  # Has a four-way dot product of bytes that cannot saturate.
    cpu: str = ""
    host_features: str = ""

    @property
    def lanes(self) -> int:
        """32-bit elements in a vector."""
        return self.vector_bytes // 4

    @property
    def is_x86(self) -> bool:
        return self.architecture == "x86_64"

    @property
    def has_fma(self) -> bool:
        """Also whether float16 converts in hardware; elsewhere it must not be emitted."""
        return not self.is_x86 or "fma" in self.features

    @property
    def has_masks(self) -> bool:
        return "avx512bw" in self.features

    @property
    def permutes_bytes(self) -> bool:
        return self.has_masks and "+avx512vbmi" in self.host_features.split(",")

    @property
    def splits_vectors(self) -> bool:
        """Whether a full vector takes as long as two half ones."""
        return self.has_masks and self.cpu == "znver4"


_SSE = ("ssse3", "sse4.1", "sse4.2")
_AVX2 = (*_SSE, "avx", "avx2", "fma", "f16c")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl")

# The best of each architecture comes first.
TARGETS = {
    target.name: target
    for target in (
        Target("avx512vnni", "x86_64", (*_AVX512, "avx512vnni"), 64, 32, byte_dot=True),
        Target("avx512", "x86_64", _AVX512, 64, 32),
        Target("avxvnni", "x86_64", (*_AVX2, "avxvnni"), 32, 16, byte_dot=True),
        Target("avx2", "x86_64", _AVX2, 32, 16),
        Target("sse4", "x86_64", _SSE, 16, 16),
        Target("neondot", "aarch64", ("dotprod",), 16, 32, byte_dot=True),
        Target("neon", "aarch64", (), 16, 32),
    )
}
