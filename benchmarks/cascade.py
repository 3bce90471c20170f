"""What a cascade costs in accuracy, and what it gains in speed.

Each set is answered by the refiner that `python -m training train` has made without it.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean, median
from time import perf_counter
from typing import Annotated, Any

import typer

from benchmarks import cascade_streams as streams
from benchmarks.cascade_streams import BATCH, COLUMNS, FEW_CLASSES, FOLDS, Bench
from benchmarks.data import data_folder
from benchmarks.servers import Server, clipshift, peer
from benchmarks.traffic import distinct, drive, print_table
from clipshift.adapters.core import snapshot
from clipshift.adapters.encoders import load_backbone
from clipshift.adapters.encoders.cpu import has_bfloat16
from clipshift.adapters.methods.auto.network import WEIGHTS
from clipshift.service.settings import Settings
from clipshift.service.worker.models import Models, filled_in
from training.data import Library
from training.folds import use_one_core, without

MODEL = "SigLIP2-B-16"
MOST_SENT = 384  # images in a turn

Cache = Annotated[Path, typer.Option(help="That of `python -m training`.")]
Sets = Annotated[list[str] | None, typer.Option("--set", show_default="those of few classes")]
Shipped = Annotated[bool, typer.Option(help="Use the refiner that ships, which needs no training.")]
app = typer.Typer(help=__doc__, add_completion=False)
TRAINING_CACHE = Settings().cache_dir / "training"


def benches(cache: Path, model: str, names: list[str] | None, shipped: bool) -> list[Bench]:
    library, folder = Library(data_folder(), cache), Settings().cache_dir
    models = Models([load_backbone(model, "cpu", folder)], folder)
    few = [name for name in library.sets() if len(library.task(name)["classes"]) <= FEW_CLASSES]
    return [
        Bench(library, models, library.pool(n, model), WEIGHTS if shipped else without(library, n))
        for n in names or few
    ]


@app.command()
def accuracy(
    cache: Cache = TRAINING_CACHE,
    model: str = MODEL,
    names: Sets = None,
    shipped: Shipped = False,
    folds: int = FOLDS,
    changes: Annotated[bool, typer.Option(help="Also switches, new classes and crowding.")] = True,
) -> None:
    """In percent, on cached embeddings."""
    sets = benches(cache, model, names, shipped)
    use_one_core()
    print_table(["Set: classes, images learned", *COLUMNS], streams.steady(sets, folds))
    if changes:
        after = f"{streams.AFTER} images after a"
        print_table([f"{after} switch", *COLUMNS], streams.switches(sets))
        print_table([f"{after} new class", *COLUMNS], streams.newcomers(sets))
        shares = [f"{share:.0%} doubtful" for share in streams.SHARES]
        print_table(["Full auto", *shares], streams.crowding(sets, folds))


class Warmed:
    """A set's task as the first fold's images leave it, and the files that it has not seen."""

    def __init__(self, bench: Bench) -> None:
        learned, unseen = bench.split(0)
        stream = bench.taught(learned, cascade=True)
        version, buffer = stream.version, stream.buffer
        spec = filled_in(bench.spec(cascade=True), version.method).model_dump()
        saved = snapshot.Snapshot(spec, version, buffer, buffer.images[:0])
        self.snapshot = snapshot.write(saved, version.state.tensors["classes"])
        self.name, rows = bench.pool.name, unseen[:MOST_SENT].tolist()
        paths = sorted((bench.library.data / self.name / "test").glob("*/*"))
        self.files = [paths[row].read_bytes() for row in rows]
        self.truth = [bench.pool.names[index] for index in bench.pool.truth[rows].tolist()]

    def serve(self, server: Server, clients: int) -> tuple[float, float, float]:
        """Images per second, and the shares deferred and right, with the task learning as usual."""
        server.thaw()
        client = server.client
        task = client.new_task(["empty"], method="zero_shot")
        client.ok("PUT", f"/tasks/{task}/snapshots/warm", content=self.snapshot)
        client.ok("POST", f"/tasks/{task}/snapshots/warm/restore")
        client.adapt(task)
        fresh = [file for file, _ in zip(distinct(self.files), self.files, strict=False)]
        batches = [fresh[start : start + BATCH] for start in range(0, len(fresh), BATCH)]
        with ThreadPoolExecutor(clients) as pool:
            started = perf_counter()
            replies = list(pool.map(lambda batch: client.classify(task, batch), batches))
            seconds = perf_counter() - started
        client.delete(f"/tasks/{task}")
        server.freeze()
        results: list[dict[str, Any]] = [result for r in replies for result in r["results"]]
        return (
            len(results) / seconds,
            fmean(result["answered_by"] == "model" for result in results),
            fmean(r["label"] == label for r, label in zip(results, self.truth, strict=True)),
        )

    def serve_by_peer(self, server: Server, clients: int, seconds: float) -> float:
        server.thaw()
        result = drive(server.client.url, "", distinct(self.files), BATCH, clients, seconds)
        server.freeze()
        return result.images_per_second


def races(
    tasks: Sequence[Warmed], ours: Server, theirs: Server, rounds: int, clients: int
) -> Iterator[list[object]]:
    """The two take turns, so that a machine whose speed drifts treats both alike."""
    tasks[0].serve(ours, clients)
    tasks[0].serve_by_peer(theirs, 1, 0)
    ratios = []
    for task in tasks:
        turns = [
            (*task.serve(ours, clients), task.serve_by_peer(theirs, clients, 3))
            for _ in range(rounds)
        ]
        rate, deferred, right, rival = map(median, zip(*turns, strict=True))
        ratios.append(rate / rival)
        yield [task.name, f"{deferred:.0%}", f"{right:.1%}", rate, rival, f"{ratios[-1]:.2f}x"]
    yield ["Mean", "", "", "", "", f"{fmean(ratios):.2f}x"]


@app.command()
def speed(
    cache: Cache = TRAINING_CACHE,
    names: Sets = None,
    shipped: Shipped = False,
    rounds: int = 3,
    clients: int = 1,
) -> None:
    """Over HTTP in batches of 32, beside LitServe at its fastest: the medians of some rounds."""
    tasks = [Warmed(bench) for bench in benches(cache, MODEL, names, shipped)]
    setting = ("bfloat16", "torch") if has_bfloat16() else ("float32", "onnx")
    if not (rival := peer("with_litserve", MODEL, "cpu", *setting)):
        raise typer.Exit(1)
    with ExitStack() as stack:
        servers = []
        for starting in (clipshift(MODEL), rival):
            servers.append(server := stack.enter_context(starting))
            server.freeze()
        header = ["Set", "Deferred", "Accuracy", "Cascade, images/s", "LitServe", "Ratio"]
        print_table(header, races(tasks, servers[0], servers[1], rounds, clients))


if __name__ == "__main__":
    app()
