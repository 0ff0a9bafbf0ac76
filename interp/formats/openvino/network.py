"""The XML of an IR file as checked layers, with the legacy versions put in today's form."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from math import prod
from xml.etree.ElementTree import Element, ParseError

import numpy as np
from defusedxml import DefusedXmlException, ElementTree

from interp.errors import BrokenModelError, UnsupportedModelError, error_context
from interp.graph import Array, DType, Shape, storage
from interp.graph.validation import MAX_RANK

Port = tuple[str, str]  # A layer's id, and the id of one of its ports.

RESHAPES = ("Reshape", "Squeeze", "Unsqueeze")
_KINDS = (
    "TensorIterator",
    "LSTMCell",
    *RESHAPES,
    "Concat",
    "Const",
    "Convert",
    "Parameter",
    "Result",
)
_VERSIONS = {"6": True, "7": True, "10": False, "11": False}  # Whether each is legacy.
_FLOATS = {"16": DType.FLOAT16, "32": DType.FLOAT32, "64": DType.FLOAT64}
_TYPES = {f"{prefix}{bits}": dtype for prefix in ("f", "fp") for bits, dtype in _FLOATS.items()}
_TYPES["bf16"] = DType.BFLOAT16
_MAX_NESTING = 8
_MAX_REUSE = 16  # Constants may share bytes, but each use of them can cost a copy.


@dataclass(frozen=True)
class Slicing:
    """Parts along an axis, from element `start` to element `end`, both included."""

    axis: int
    start: int
    end: int
    stride: int
    part_size: int


@dataclass(frozen=True)
class Link:
    """Joins a port of an iterator to one in its body."""

    outer: str
    inner: Port
    slicing: Slicing | None


@dataclass(frozen=True)
class IrLoop:
    body: Network
    inputs: list[Link]
    outputs: list[Link]
    back_edges: Mapping[Port, Port]  # Where each body parameter gets its next value.


@dataclass
class IrLayer:
    name: str
    kind: str
    data: Mapping[str, str] = field(default_factory=dict)
    inputs: dict[str, Port | None] = field(default_factory=dict)
    outputs: dict[str, Shape] = field(default_factory=dict)
    blobs: dict[str, Array] = field(default_factory=dict)  # Flat, and float32.
    loop: IrLoop | None = None

    def source(self, port: str) -> Port:
        source = self.inputs.get(port)
        if source is None:
            raise BrokenModelError(f"no edge leads to port {port!r} of layer {self.name!r}")
        return source


@dataclass
class Network:
    layers: dict[str, IrLayer] = field(default_factory=dict)
    tensor_names: dict[Port, list[str]] = field(default_factory=dict)
    results: list[tuple[str, Port]] = field(default_factory=list)

    def layer(self, identifier: str) -> IrLayer:
        if identifier not in self.layers:
            raise BrokenModelError(f"there is no layer with id {identifier!r}")
        return self.layers[identifier]

    def port(self, layer: str, port: str | None = None) -> Port:
        """An output port, by default the layer's first."""
        outputs = self.layer(layer).outputs
        chosen = next(iter(outputs), "") if port is None else port
        if chosen not in outputs:
            raise BrokenModelError(f"layer {layer!r} has no output port {chosen!r}")
        return layer, chosen

    def name_of(self, port: Port, layer_name: str) -> str:
        names = self.tensor_names.get(port)
        return names[0] if names and layer_name not in names else layer_name


def parse_network(xml: bytes, weights: bytes) -> Network:
    try:
        root = ElementTree.fromstring(xml, forbid_dtd=True)
    except DefusedXmlException:
        raise BrokenModelError("the XML declares a DTD or entities, which IR never does") from None
    except (ParseError, LookupError, ValueError) as error:  # The last two are bad encodings.
        raise BrokenModelError(f"the XML is malformed: {error}") from None
    if root.tag != "net":
        raise BrokenModelError(f"the XML is not OpenVINO IR: its root is {root.tag!r}, not 'net'")
    version = root.get("version")
    if version not in _VERSIONS:
        raise UnsupportedModelError(f"IR version {version!r} is not one of {', '.join(_VERSIONS)}")
    return _Parser(weights, _VERSIONS[version]).network(root, 0)


def integer(text: str | None, what: str) -> int:
    if text is None or not re.fullmatch(r"\s*-?[0-9]{1,18}\s*", text):
        raise BrokenModelError(f"{what} is {text!r:.40}, but must be a whole number")
    return int(text)


def _shape(port: Element) -> Shape:
    sizes = [(dim.text or "").strip() for dim in port.findall("dim")]
    if any(size in ("-1", "?") or ".." in size for size in sizes):
        raise UnsupportedModelError("its shape is dynamic; save the network with static shapes")
    shape = tuple(integer(size, "a dimension") for size in sizes)
    if len(shape) >= MAX_RANK or min(shape, default=1) < 1 or prod(shape) >= 2**31:
        raise BrokenModelError(f"it has the impossible shape {list(shape)}")
    return shape


def _slicing(entry: Element) -> Slicing | None:
    if entry.get("axis") is None:
        return None
    defaults = {"axis": "", "start": "0", "end": "-1", "stride": "1", "part_size": "1"}
    return Slicing(*(integer(entry.get(name, default), name) for name, default in defaults.items()))


class _Parser:
    def __init__(self, weights: bytes, legacy: bool) -> None:
        self.weights, self.legacy = np.frombuffer(weights, np.uint8), legacy
        self.allowance = _MAX_REUSE * len(weights) + 2**26

    def network(self, element: Element, depth: int) -> Network:
        network = Network()
        for child in element.findall("layers/layer"):
            identifier, name = child.get("id", ""), child.get("name", "")
            with error_context(f"layer {name!r}"):
                if identifier in network.layers:
                    raise BrokenModelError(f"another layer has its id {identifier!r}")
                network.layers[identifier] = self.layer(child, depth)
            for port in child.findall("output/port"):
                names = re.findall(r"(?:\\,|[^,])+", port.get("names", ""))
                key = identifier, port.get("id", "")
                network.tensor_names[key] = [name.replace("\\,", ",") for name in names]
        for edge in element.findall("edges/edge"):
            target, entry = network.layer(edge.get("to-layer", "")), edge.get("to-port", "")
            if entry not in target.inputs:
                raise BrokenModelError(f"layer {target.name!r} has no input port {entry!r}")
            target.inputs[entry] = network.port(edge.get("from-layer", ""), edge.get("from-port"))
        network.results = _loose_ends(network) if self.legacy else _results(network)
        return network

    def layer(self, element: Element, depth: int) -> IrLayer:
        kind = element.get("type", "")
        kind = "Parameter" if kind == "Input" else kind
        if kind not in _KINDS:
            raise UnsupportedModelError(
                f"layers of type {kind!r} are not supported, only {', '.join(_KINDS)}; "
                "run other networks with OpenVINO itself"
            )
        data = next((child.attrib for child in element.findall("data")), {})
        layer = IrLayer(element.get("name", ""), kind, data)
        layer.inputs = {port.get("id", ""): None for port in element.findall("input/port")}
        layer.outputs = {
            port.get("id", ""): _shape(port) for port in element.findall("output/port")
        }
        precision = element.get("precision", "f32")
        for blob in element.findall("blobs/*"):
            self.blob(layer, blob.tag, blob.attrib, blob.get("precision", precision))
        if kind == "Const" and "offset" in data:
            self.blob(layer, "custom", data, data.get("element_type", ""))
        made = data.get("destination_type" if kind == "Convert" else "element_type", precision)
        if kind in ("Parameter", "Convert") and made.lower() not in _TYPES:
            raise UnsupportedModelError(f"its type is {made!r}, but must be floating-point")
        if kind == "TensorIterator":
            layer.loop = self.loop(element, depth)
        return layer

    def blob(self, layer: IrLayer, name: str, place: Mapping[str, str], precision: str) -> None:
        offset, size = (integer(place.get(key), key) for key in ("offset", "size"))
        if not self.weights.size:
            raise BrokenModelError(
                "its weights are missing; open the .xml file by its path, with the .bin file of "
                "the same name beside it"
            )
        if min(offset, size) < 0 or offset + size > self.weights.size:
            raise BrokenModelError(
                f"it needs bytes {offset} to {offset + size}, but the .bin file has "
                f"{self.weights.size}; that file is truncated or belongs to another network"
            )
        self.allowance -= size
        if self.allowance < 0:
            raise BrokenModelError(f"constants cover the .bin file over {_MAX_REUSE} times")
        # Integers only ever say what a reshape's output port says too.
        if dtype := _TYPES.get(precision.lower()):
            values = storage.decode(self.weights[offset:], dtype, (8 * size // dtype.bits,))
            with np.errstate(over="ignore", invalid="ignore"):
                layer.blobs[name] = values.astype(np.float32, copy=False)

    def loop(self, element: Element, depth: int) -> IrLoop:
        inside = element.find("body")
        if inside is None or depth >= _MAX_NESTING:
            raise BrokenModelError(f"it needs a body, nested at most {_MAX_NESTING} deep")
        body = self.network(inside, depth + 1)

        def entry(tag: Element, layer_key: str, port_key: str) -> Port:
            identifier, port = tag.get(layer_key, ""), tag.get(port_key, "")
            layer = body.layer(identifier)
            if layer.kind == "Parameter":
                return body.port(identifier)
            if not self.legacy or port not in layer.inputs:
                raise BrokenModelError(f"layer {layer.name!r} is not an input of the body")
            # A legacy body has no parameters: values arrive at its layers' own ports.
            parameter = f"{identifier}:{port}"
            body.layers[parameter] = IrLayer(layer.name, "Parameter", outputs={"": ()})
            layer.inputs[port] = parameter, ""
            return parameter, ""

        def exit(tag: Element, layer_key: str, port_key: str) -> Port:
            identifier = tag.get(layer_key, "")
            layer = body.layer(identifier)
            if layer.kind == "Result":
                return layer.source(next(iter(layer.inputs), ""))
            return body.port(identifier, tag.get(port_key))

        inputs, outputs = (
            [
                Link(
                    tag.get("external_port_id", ""),
                    inner(tag, "internal_layer_id", "internal_port_id"),
                    _slicing(tag),
                )
                for tag in element.findall(f"port_map/{side}")
            ]
            for side, inner in (("input", entry), ("output", exit))
        )
        back_edges = {
            entry(edge, "to-layer", "to-port"): exit(edge, "from-layer", "from-port")
            for edge in element.findall("back_edges/edge")
        }
        return IrLoop(body, inputs, outputs, back_edges)


def _results(network: Network) -> list[tuple[str, Port]]:
    ends = [layer for layer in network.layers.values() if layer.kind == "Result"]
    ports = [layer.source(next(iter(layer.inputs), "")) for layer in ends]
    return [(network.name_of(port, end.name), port) for end, port in zip(ends, ports, strict=True)]


def _loose_ends(network: Network) -> list[tuple[str, Port]]:
    """A legacy network's outputs are the ports that nothing reads."""
    read = {port for layer in network.layers.values() for port in layer.inputs.values()}
    return [
        (f"{layer.name}.{position}" if len(layer.outputs) > 1 else layer.name, (identifier, port))
        for identifier, layer in network.layers.items()
        for position, port in enumerate(layer.outputs)
        if (identifier, port) not in read and layer.kind not in ("Const", "Parameter")
    ]
