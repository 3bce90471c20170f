"""The image tower on an NVIDIA GPU, in half precision."""

import logging
import threading
from collections.abc import Callable

import torch
from torch import Tensor, nn

logger = logging.getLogger(__name__)

BATCH = 256
# Up to here a pass is bound by launching kernels, which replaying a recorded graph skips.
GRAPH_SIZES = (1, 2, 4, 8, 16, 32, 64)


def compile_network(
    network: nn.Module, size: tuple[int, int], device: torch.device
) -> Callable[[Tensor], Tensor]:
    network.to(device)
    for weight in network.parameters():
        if weight.ndim > 1:  # matrices and kernels; norms stay in fp32
            weight.data = weight.data.half()

    def forward(pixels: Tensor) -> Tensor:
        with torch.autocast("cuda", torch.float16, cache_enabled=False):
            return network(pixels)

    try:
        with torch.cuda.device(device), torch.no_grad():
            graphs = _record(forward, size)
    except RuntimeError as error:
        logger.warning("running without CUDA graphs: %s", error)
        graphs = {}
    lock = threading.Lock()

    def run(pixels: Tensor) -> Tensor:
        with torch.cuda.device(device):  # each thread starts on the first GPU, and would pin there
            return on_device(pixels)

    def on_device(pixels: Tensor) -> Tensor:
        # Pinned, so that the host goes on to the next batch while this one is copied.
        count, pinned = len(pixels), pixels.pin_memory()
        if not (fitting := [bucket for bucket in graphs if bucket >= count]):
            return forward(pinned.to(device, non_blocking=True))
        graph, inputs, outputs = graphs[min(fitting)]
        with lock:
            inputs[:count].copy_(pinned, non_blocking=True)
            graph.replay()
            return outputs[:count].clone()

    return run


def _record(
    forward: Callable[[Tensor], Tensor], size: tuple[int, int]
) -> dict[int, tuple[torch.cuda.CUDAGraph, Tensor, Tensor]]:
    graphs, pool = {}, torch.cuda.graph_pool_handle()
    stream = torch.cuda.Stream()  # torch's own for recording stays on the first GPU that used it
    for bucket in reversed(GRAPH_SIZES):  # the largest first, so that the rest fit in its memory
        inputs = torch.zeros(bucket, *size, 3, dtype=torch.uint8, device="cuda")
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):  # libraries set themselves up on first use
            forward(inputs)
        torch.cuda.synchronize()
        # The companion loads while other threads answer, whose calls would by default be errors.
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
            graphs[bucket] = graph, inputs, forward(inputs)
    return graphs
