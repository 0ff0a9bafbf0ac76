"""Models with loops, branches, variables and lists, written as converters write them."""

import numpy as np

from interp.formats.tflite.flex import write_attributes
from interp.graph import DType, Model
from interp.graph.builder import GraphBuilder

F32, I32, BOOL, VARIANT = DType.FLOAT32, DType.INT32, DType.BOOL, DType.VARIANT


class Graph(GraphBuilder):
    """Operands are tensor indices, or arrays that become constants."""

    def __init__(self, callees=None):
        super().__init__()
        self.callees = [] if callees is None else callees

    def operands(self, values):
        return [v if v is None or isinstance(v, int) else self.constant(v) for v in values]

    def many(self, op, values, types, **options):
        outputs = [self.tensor((), dtype) for dtype in types]
        self.node(op, self.operands(values), outputs, **options)
        return outputs

    def op(self, op, *values, dtype=None, **options):
        values = self.operands(values)
        return self.many(op, values, [dtype or self.tensors[values[0]].dtype], **options)[0]

    def flex(self, op, *values, types=(VARIANT,), **attributes):
        options = write_attributes(op, attributes)
        outputs = self.many(f"Flex{op}", values, types, custom_options=options)
        return outputs if len(outputs) > 1 else outputs[0]

    def callee(self, function, like=()):
        """The index of a new subgraph that `function(graph, *inputs)` fills."""
        graph = Graph(self.callees)
        inputs = [graph.input(self.tensors[i].shape, self.tensors[i].dtype) for i in like]
        subgraph = graph.subgraph(*graph.operands(function(graph, *inputs)))
        self.callees.append(subgraph)
        return len(self.callees)

    def loop(self, condition, body, *values):
        values = self.operands(values)
        return self.many(
            "WHILE",
            values,
            [self.tensors[i].dtype for i in values],
            cond_subgraph_index=self.callee(lambda *all: [condition(*all)], values),
            body_subgraph_index=self.callee(body, values),
        )

    def repeat(self, turns, step, *values):
        """`values = step(graph, counter, *values)`, for each counter below `turns`."""
        return self.loop(
            lambda g, i, *_: g.op("LESS", i, ints(turns), dtype=BOOL),
            lambda g, i, *rest: [g.op("ADD", i, ints(1)), *step(g, i, *rest)],
            ints(0),
            *values,
        )[1:]

    def branch(self, condition, then, otherwise, *values, types=(F32,)):
        values = self.operands(values)
        return self.many(
            "IF",
            [condition, *values],
            types,
            then_subgraph_index=self.callee(then, values),
            else_subgraph_index=self.callee(otherwise, values),
        )

    def variable(self, name):
        return self.op("VAR_HANDLE", dtype=DType.RESOURCE, shared_name=name)

    def read(self, name, shape, dtype=F32):
        return self.apply("READ_VARIABLE", [self.variable(name)], shape, dtype)

    def assign(self, name, value):
        self.many("ASSIGN_VARIABLE", [self.variable(name), value], [])

    def initialize(self, **values):
        def assign_all(graph):
            for name, value in values.items():
                graph.assign(name, value)
            return []

        self.many("CALL_ONCE", [], [], init_subgraph_index=self.callee(assign_all))

    def set_row(self, rows, index, row, row_shape):
        """TensorListSetItem as the converter spells it without Select TF operators."""
        rank = len(row_shape)

        def vector(first, rest):
            return self.op("CONCATENATION", self.op("RESHAPE", first, ints(1)[None]), rest)

        before = self.op(
            "SLICE", rows, np.zeros(rank + 1, "i4"), vector(index, np.full(rank, -1, "i4"))
        )
        start = vector(self.op("ADD", index, ints(1)), np.zeros(rank, "i4"))
        after = self.op("SLICE", rows, start, np.full(rank + 1, -1, "i4"))
        return self.op(
            "CONCATENATION", before, self.op("RESHAPE", row, ints([1, *row_shape])), after
        )

    def finish(self, *outputs):
        return Model((self.subgraph(*outputs), *self.callees))


def ints(values):
    return np.array(values, np.int32)


def floats(values):
    return np.array(values, np.float32)
