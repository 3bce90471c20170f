"""Turns the convolution that cuts an image into patches into one matrix multiply.

On large patches OpenVINO's convolution reaches half of its matrix rate.
"""

from typing import Any

import openvino.opset13 as ops

LEAST_SIDE = 32  # smaller patches gain nothing


def multiply_instead(graph: Any) -> None:
    for node in graph.get_ops():
        if node.get_type_name() == "Convolution" and _cuts_patches(node):
            node.output(0).replace(_as_product(node).output(0))


def _cuts_patches(convolution: Any) -> bool:
    kernels, sides = convolution.input_value(1).get_node(), _sides(convolution.input_value(0))
    return (
        kernels.get_type_name() == "Constant"
        and list(kernels.data.shape[2:]) == convolution.get_strides()
        and min(convolution.get_strides()) >= LEAST_SIDE
        and not any(convolution.get_pads_begin() + convolution.get_pads_end())
        and not any(side % step for side, step in zip(sides, kernels.data.shape[2:], strict=True))
    )


def _as_product(convolution: Any) -> Any:
    kernels = convolution.input_value(1).get_node().data
    (outputs, channels, height, width), (rows, columns) = (
        kernels.shape,
        _sides(convolution.output(0)),
    )
    pixels = ops.transpose(
        convolution.input_value(0), [0, 2, 3, 1]
    )  # as they arrived: [B, H, W, c]
    strips = ops.reshape(pixels, [-1, height, columns, width * channels], False)
    patches = ops.reshape(ops.transpose(strips, [0, 2, 1, 3]), [-1, kernels[0].size], False)
    matrix = kernels.transpose(0, 2, 3, 1).reshape(outputs, -1)
    tokens = ops.matmul(patches, ops.constant(matrix), False, True)
    return ops.transpose(ops.reshape(tokens, [-1, rows, columns, outputs], False), [0, 3, 1, 2])


def _sides(planes: Any) -> list[int]:
    """The height and width of [B, c, H, W]."""
    return [side.get_length() for side in list(planes.get_partial_shape())[2:]]
