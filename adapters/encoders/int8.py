"""Stores an OpenVINO graph's weight matrices as bytes.

OpenVINO recognises the pattern and multiplies in int8. It scales each few activations by their
own range as it goes, so CLIP's outliers spoil only their neighbours and nothing is calibrated.
"""

from typing import Any

import numpy as np
import openvino.opset13 as ops

SETTINGS = {"DYNAMIC_QUANTIZATION_GROUP_SIZE": 32}


def quantise(graph: Any) -> None:
    for node in graph.get_ops():
        if node.get_type_name() == "MatMul" and node.get_transpose_b():
            source = node.input_value(1).get_node()
            if source.get_type_name() == "Constant" and source.data.ndim == 2:
                node.input(1).replace_source_output(_as_bytes(source.data).output(0))


def _as_bytes(weight: np.ndarray) -> Any:
    """`weight` [out, in] as (byte - zero) * step, with a zero and a step for each row."""
    low, high = weight.min(1, keepdims=True, initial=0), weight.max(1, keepdims=True, initial=0)
    step = np.maximum((high - low) / 255, 1e-12)
    zero = -low / step
    stored, stored_zero = (
        ops.convert(ops.constant(values.clip(0, 255).astype(np.uint8)), "f32")
        for values in ((weight / step).round() + zero.round(), zero.round())
    )
    return ops.multiply(ops.subtract(stored, stored_zero), ops.constant(step))
