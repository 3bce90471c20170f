"""Modules as ONNX graphs that take any number of images, and such graphs joined into one."""

import gc
import logging
import math
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import onnx
import torch
from onnx import ModelProto
from torch import Tensor, nn

from clipshift.adapters.errors import NotExportable

# ONNX Runtime reports its use over the network, unless it finds this set when it starts.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

OPSET, IR_VERSION = 18, 8  # old enough for most runtimes
LARGEST = 2 * 10**9  # bytes of weights, which leaves the rest room in a protocol buffer's 2 GiB
TOLERANCE = 2e-3  # of a score or an embedding's entry, between a module and its graph
ODD_SHARE = 0.02  # of the images, which may differ by more: a tie picks either neighbour


def trace(module: nn.Module, inputs: Mapping[str, Tensor], outputs: Sequence[str]) -> ModelProto:
    """The module's graph, proven on `inputs`, which are three rows or more of each argument."""
    _check_size(sum(tensor.nbytes for tensor in module.state_dict().values()))
    example = tuple(rows[:2].clone() for rows in inputs.values())
    try:
        with _quietly():
            program = torch.onnx.export(
                module.eval(),
                example,
                input_names=list(inputs),
                output_names=outputs,
                dynamic_shapes=_any_number_of(example).dynamic_shapes(module, example),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise NotExportable(f"torch cannot write it as ONNX: {_root_cause(error)}") from error
    assert program is not None
    graph = program.model_proto
    _tidy(graph)
    _prove(graph, module, inputs)
    return graph


def join(towers: Sequence[ModelProto], scorer: ModelProto) -> ModelProto:
    """The towers share their input, and each gives the scorer's input of its output's name."""
    parts = [*towers, scorer]
    _check_size(sum(_nbytes(weight) for part in parts for weight in part.graph.initializer))
    joined = ModelProto(ir_version=IR_VERSION, opset_import=scorer.opset_import)
    whole = joined.graph
    whole.name = "classifier"
    whole.input.extend(towers[0].graph.input)
    whole.output.extend(scorer.graph.output)
    for number, part in enumerate(parts):
        onnx.compose.add_prefix_graph(
            part.graph, f"{number}/", rename_inputs=False, rename_outputs=False, inplace=True
        )
        whole.node.extend(part.graph.node)
        whole.initializer.extend(part.graph.initializer)
    return joined


def _check_size(size: int) -> None:
    if size > LARGEST:
        raise NotExportable(
            f"it would take {size / 1e9:.1f} GB or more, and one ONNX file holds at most 2 GB. "
            "Use a smaller model, or --small."
        )


def _nbytes(weight: onnx.TensorProto) -> int:
    """protobuf's own count would copy it."""
    return math.prod(weight.dims) * onnx.helper.tensor_dtype_to_np_dtype(weight.data_type).itemsize


def _any_number_of(example: Sequence[Tensor]) -> torch.export.ShapesCollection:
    shapes, images = torch.export.ShapesCollection(), torch.export.Dim("N")
    for rows in example:
        shapes[rows] = {0: images}
    return shapes


def _tidy(model: ModelProto) -> None:
    """Drops the exporter's notes, which hold this machine's paths in their stack traces."""
    graph = model.graph
    del graph.value_info[:]
    del graph.metadata_props[:]
    for item in (*graph.node, *graph.initializer, *graph.input, *graph.output):
        del item.metadata_props[:]
    for value in (*graph.input, *graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = "N"


def _prove(graph: ModelProto, module: nn.Module, inputs: Mapping[str, Tensor]) -> None:
    """With one image and with all, so at other sizes than the two that were traced."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
    batches = [{name: rows[:end] for name, rows in inputs.items()} for end in (1, None)]
    try:
        session = onnxruntime.InferenceSession(graph.SerializeToString(), options)
        results = [session.run(None, {n: x.numpy() for n, x in b.items()}) for b in batches]
    except Exception as error:  # ONNX Runtime's kinds have no common base
        raise NotExportable(f"ONNX Runtime cannot run its graph: {error}") from error
    with torch.no_grad():
        expected = module(*inputs.values())
    for wanted, *found in zip(expected, *results, strict=True):
        got, wanted = torch.cat([*map(torch.tensor, found)]), torch.cat([wanted[:1], wanted])
        close = torch.isclose(got.float(), wanted.float(), rtol=0, atol=TOLERANCE)
        if close.view(len(got), -1).all(1).float().mean() < 1 - ODD_SHARE:
            raise NotExportable("its graph does not give the task's scores in ONNX Runtime.")


@contextmanager
def _quietly() -> Iterator[None]:
    """Without the exporter's remarks, and without collections, which take a third of its time."""
    silenced, collecting = logging.root.manager.disable, gc.isenabled()
    logging.disable(logging.ERROR)
    gc.disable()
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            yield
    finally:
        logging.disable(silenced)
        if collecting:
            gc.enable()


def _root_cause(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    return str(error).strip().partition("\n")[0]
