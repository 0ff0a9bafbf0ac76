"""Reads TensorIterator LSTM networks in OpenVINO IR, as graphs of TFLite operators."""

from interp.formats.openvino.lowering import lower
from interp.formats.openvino.network import parse_network
from interp.graph import Model
from interp.graph.validation import validate


def read_openvino(xml: bytes, weights: bytes) -> Model:
    model = lower(parse_network(xml, weights))
    validate(model)
    return model
