"""The dictionaries with which the official class describes tensors."""

from typing import Any

import numpy as np

from interp.graph import DType, Shape, Tensor


def scalar_class(dtype: DType) -> type:
    return np.bytes_ if dtype is DType.STRING else dtype.numpy.type


def tensor_details(tensor: Tensor, index: int, shape: Shape) -> dict[str, Any]:
    quantization = tensor.quantization
    simple = quantization is not None and quantization.per_tensor
    return {
        "name": tensor.name,
        "index": index,
        "shape": np.array(shape, np.int32),
        "shape_signature": np.array(tensor.shape_signature or shape, np.int32),
        "dtype": scalar_class(tensor.dtype),
        "quantization": (tensor.scale, tensor.zero_point) if simple else (0.0, 0),
        "quantization_parameters": {
            "scales": np.array(quantization.scales if quantization else (), np.float32),
            "zero_points": np.array(quantization.zero_points if quantization else ()).astype(
                np.int32
            ),
            "quantized_dimension": quantization.axis if quantization else 0,
            "block_size": quantization.block_size if quantization else 0,
        },
        "sparsity_parameters": {},
    }
