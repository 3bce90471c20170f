"""A prompt's forward and backward pass: the packed text tower against the padded one."""

import statistics
import threading
import timeit
from collections.abc import Callable, Iterator
from unittest import mock

import psutil
import torch
import typer

from benchmarks.traffic import class_names, print_table
from clipshift.adapters.encoders import Backbone, load_backbone, slot, text_tower
from clipshift.service.settings import Settings

CONTEXT = 16


def step(backbone: Backbone, classes: int, *, pack: bool, exact: bool) -> Callable[[], None]:
    text, slots = backbone.text, [slot(index) for index in range(CONTEXT)]
    rows = [text.row(f"{name}.") for name in class_names(classes)]
    prompts = text.prompts([[row[0], *slots, *row[1:]] for row in rows], pack=pack)
    context = (0.02 * torch.randn(CONTEXT, text.token_embeddings.shape[1])).requires_grad_()
    return lambda: prompts(context, exact=exact)[:, 0].sum().backward()


def seconds(run: Callable[[], None]) -> float:
    return statistics.median(timeit.repeat(run, number=1, repeat=3))


def added_gigabytes(run: Callable[[], None]) -> float:
    process, done = psutil.Process(), threading.Event()
    readings = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.01):
            readings.append(process.memory_info().rss)

    threading.Thread(target=watch).start()
    run()
    done.set()
    return (max(readings) - readings[0]) / 1e9


def speed_ups(backbone: Backbone) -> Iterator[list[object]]:
    text_tower.RETAINED_TOKENS = 10**6  # so that the padded pass pays for no recomputation
    for classes in (10, 100):
        padded, packed, rounded = (
            seconds(step(backbone, classes, pack=pack, exact=exact))
            for pack, exact in ((False, True), (True, True), (True, False))
        )
        with mock.patch("clipshift.adapters.encoders.cpu.has_onednn", return_value=False):
            plain = seconds(step(backbone, classes, pack=False, exact=True))
        yield [
            classes,
            *(f"{1000 * t:,.0f} ms ({plain / t:.1f}x)" for t in (plain, padded, packed, rounded)),
        ]


def main(model: str = "ViT-B-32") -> None:
    backbone = load_backbone(model, "cpu", Settings().cache_dir)
    large = step(backbone, 1000, pack=True, exact=True)
    print(f"An fp32 step at 1,000 classes adds {added_gigabytes(large):.2f} GB.")
    print(f"As trained, it takes {seconds(step(backbone, 1000, pack=True, exact=False)):.1f} s.")
    header = ["Classes", "Padded, as open_clip runs it", "on oneDNN", "and packed", "and in bf16"]
    print_table(header, speed_ups(backbone))


if __name__ == "__main__":
    typer.run(main)
