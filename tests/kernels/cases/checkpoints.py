"""A model that saves its input and restores it."""

import numpy as np

from interp.graph import DType
from interp.graph.builder import GraphBuilder
from tests.support.cases import Case


def cases():
    values = np.float32([[1, -2, 3], [4, 5, 0.5]])
    for version in ("", "V2"):
        graph = GraphBuilder()
        given, restored = graph.input(values.shape), graph.tensor(values.shape)
        texts = [b"saved" + version.encode()], [b"weights"], *[[b""]] * bool(version)
        naming = [graph.constant(np.array(text, object), DType.STRING) for text in texts]
        graph.node(f"FlexSave{version}", [*naming, given], [], custom_options=b"")
        graph.node(f"FlexRestore{version}", naming, [restored], custom_options=b"")
        yield Case(f"FlexSave{version}", graph.model(restored), [[values]], expected=[[values]])
