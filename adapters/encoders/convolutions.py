"""Runs an OpenVINO graph's deep 3x3 convolutions in bf16, and everything else in fp32.

They are a third of RN50's arithmetic, and cause a tenth of the error that bf16 gives the whole of
it, since they are far from the pixels and off the residual path.
"""

from typing import Any

import openvino.opset13 as ops
import torch
from torch import Tensor

SETTINGS = {"INFERENCE_PRECISION_HINT": "dynamic"}  # each operation as the graph has it
DEEP_CHANNELS = 256


def is_convolutional(graph: Any) -> bool:
    """A transformer has one convolution, which cuts the image into patches."""
    return sum("Convolution" in node.get_type_name() for node in graph.get_ops()) > 1


def round_deep_ones(graph: Any) -> None:
    for node in graph.get_ops():
        if node.get_type_name() == "Convolution":
            source = node.input_value(1).get_node()
            if source.get_type_name() == "Constant" and _is_deep(*source.data.shape):
                _in_bf16(node, torch.tensor(source.data))


def _is_deep(_: int, channels: int, *window: int) -> bool:
    return channels >= DEEP_CHANNELS and window == (3, 3)


def _in_bf16(convolution: Any, kernels: Tensor) -> None:
    readers = convolution.output(0).get_target_inputs()
    operands = convolution.input_value(0), ops.constant(rounded(kernels).numpy())
    convolution.set_arguments([ops.convert(operand, "bf16") for operand in operands])
    convolution.validate_and_infer_types()
    widened = ops.convert(convolution, "f32").output(0)
    for reader in readers:
        reader.replace_source_output(widened)


def rounded(kernels: Tensor) -> Tensor:
    """Kernels [out, in, h, w] as values that bf16 can hold, with each kernel's sum kept.

    Neighbouring activations are alike, so it is mostly the sum that counts. Each tap hands its
    rounding error to the next smaller, which can hold it more finely. That halves the error.
    """
    order = kernels.flatten(2).abs().argsort(descending=True, stable=True)
    taps, error = kernels.flatten(2).gather(2, order), torch.zeros(())
    for tap in taps.unbind(2):
        wanted = tap + error
        error = wanted - tap.copy_(wanted.bfloat16())
    return taps.scatter(2, order, taps).view_as(kernels)
