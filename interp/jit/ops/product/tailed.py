"""A product with the elementwise nodes that follow it."""

from interp.jit.ops.product.convolution_lowering import convolution
from interp.jit.ops.product.dense_lowering import fully_connected
from interp.jit.scope import Scope, lowering
from interp.kernels.products.dense import FullyConnected
from interp.passes.tails import ProductWithTail
from interp.plan.nodes import PlanNode


@lowering(ProductWithTail)
def product_with_tail(scope: Scope, node: PlanNode, step: ProductWithTail) -> None:
    product = node.parts[0]
    if isinstance(product.step, FullyConnected):
        fully_connected(scope, product, product.step, step.tail)
    else:
        convolution(scope, node, step)
