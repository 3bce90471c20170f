"""The bare image towers, from pixels in the host's memory to embeddings, by the device's clock."""

import statistics
from collections.abc import Callable, Iterator
from typing import Annotated

import torch
import typer
from torch import Tensor

from benchmarks.traffic import print_table
from clipshift.adapters.encoders import load_backbone, load_companion
from clipshift.adapters.encoders.clock import timed
from clipshift.service.settings import Settings


def images_per_second(tower: Callable[[Tensor], Tensor], count: int, device: torch.device) -> float:
    pixels, seconds = torch.randint(256, (count, 224, 224, 3), dtype=torch.uint8), list[float]()
    for _ in range(12 if device.type == "cuda" else 3):
        with timed(device, seconds.append):
            embeddings = tower(pixels)
    if not embeddings.isfinite().all():
        raise ValueError("the tower gives non-finite embeddings")
    return count / statistics.median(seconds[2:])


def main(model: Annotated[list[str], typer.Option()], device: str = "cuda", small: bool = False):
    where, cache = torch.device(device), Settings().cache_dir
    sizes = (1, 8) if small else (1, 8, 32, 64, 256)

    def towers() -> Iterator[tuple[str, Callable[[Tensor], Tensor]]]:
        yield from ((name, load_backbone(name, device, cache).image) for name in model)
        yield "The companion", load_companion(where, cache)

    print_table(
        ["Images/s, in batches of", *map(str, sizes)],
        ([name, *(images_per_second(run, n, where) for n in sizes)] for name, run in towers()),
    )


if __name__ == "__main__":
    typer.run(main)
