"""Coverage-guided fuzzing of everything that parses a model, with `atheris`.

python tools/fuzz_reader.py CORPUS_FOLDER -max_total_time=600

An empty folder is first filled with a model for each operator. Add OpenVINO .xml files to it to
fuzz that reader too. Other arguments go to libFuzzer.
"""

import sys
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["interp.formats", "interp.graph"]):
    import interp.formats.openvino  # noqa: F401
    from interp.errors import InterpError
    from interp.formats.loading import Source
    from interp.formats.tflite.flex import read_attributes
    from interp.formats.tflite.flexbuffer import read_options
    from interp.formats.tflite.metadata import read_metadata
    from interp.formats.tflite.writer import write_tflite

from fuzzing.trials import originals

_WEIGHTS = bytes(2**16)


def parse(content: bytes) -> None:
    with suppress(InterpError):
        model = Source(content, weights=_WEIGHTS).parse()
        for graph in model.subgraphs:
            for tensor in graph.tensors:
                if tensor.is_constant and tensor.size < 2**20:
                    assert tensor.value.shape == tensor.shape
            for node in graph.nodes:
                (read_attributes if node.op.startswith("Flex") else read_options)(
                    node.custom_options
                )
        read_metadata(model)


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    corpus = Path(sys.argv[1])
    corpus.mkdir(parents=True, exist_ok=True)
    if not any(corpus.iterdir()):
        for number, group in enumerate(originals()):
            (corpus / f"{number}.tflite").write_bytes(write_tflite(group[-1].model))
    atheris.Setup([*sys.argv, "-timeout=20", "-max_len=16384"], parse)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
