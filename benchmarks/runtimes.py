"""The bare image tower on each CPU runtime, and the matrix-multiply rate that bounds them all."""

import statistics
import tempfile
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest import mock

import onnxruntime
import torch
import typer
from torch import Tensor

from benchmarks.traffic import print_table
from clipshift.adapters.encoders import cpu, original
from clipshift.adapters.encoders.names import source_of

Tower = Callable[[Tensor], object]
SIZE = (224, 224)


def per_second(run: Callable[[], object], work: float) -> float:
    return work / statistics.median(timeit.repeat(run, number=1, repeat=7)[2:])


def on_onnx_runtime(network: torch.nn.Module, pixels: Tensor) -> Tower:
    onnxruntime.disable_telemetry_events()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "tower.onnx"
        torch.onnx.export(network, (pixels,), path, input_names=["pixels"], verbose=False)
        session = onnxruntime.InferenceSession(path)
    return lambda pixels: session.run(None, {"pixels": pixels.numpy()})


def on_openvino(network: torch.nn.Module, *, bf16: bool = False, int8: bool = False) -> Tower:
    with mock.patch.object(cpu, "has_bfloat16", return_value=bf16):
        return cpu.CompiledGraph(cpu.Graph.trace(network, SIZE, None), SIZE, fast=bf16 or int8)


@torch.no_grad()
def towers(name: str) -> Iterator[tuple[str, float]]:
    network = original.image_network(original.load_model(source_of(name)))
    pixels = torch.randint(256, (cpu.BATCH, *SIZE, 3), dtype=torch.uint8)
    builders: dict[str, Callable[[], Tower]] = {
        "eager torch": lambda: network,
        "torch.compile": lambda: torch.compile(network, options={"freezing": True}),
        "ONNX Runtime": lambda: on_onnx_runtime(network, pixels),
        "OpenVINO, fp32": lambda: on_openvino(network),
        "OpenVINO, bf16": lambda: on_openvino(network, bf16=True),
        "OpenVINO, int8": lambda: on_openvino(network, int8=True),
    }
    for runtime, build in builders.items():
        tower = build()
        yield runtime, per_second(lambda tower=tower: tower(pixels), len(pixels))


def matrix_multiplies() -> Iterator[tuple[str, float]]:
    x, weight = torch.randn(1600, 768), torch.randn(3072, 768)
    work = 2 * len(x) * weight.numel() / 1e9
    one_dnn = torch.ops.mkldnn._linear_pointwise
    yield "fp32, torch's default", per_second(lambda: x @ weight.T, work)
    yield "fp32, oneDNN", per_second(lambda: one_dnn(x, weight, None, "none", [], ""), work)
    rounded = x.bfloat16(), weight.bfloat16()
    yield "bf16", per_second(lambda: torch.nn.functional.linear(*rounded), work)


def main(model: str = "ViT-B-32") -> None:
    print_table(["Matrix multiply", "GFLOPS"], matrix_multiplies())
    print_table([model, "Images/s"], towers(model))


if __name__ == "__main__":
    typer.run(main)
