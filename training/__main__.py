"""Trains `auto`'s weights, and scores each image set with weights that have never seen it.

CLIPSHIFT_TEST_DATA is the folder of sets; see docs/training.md.
"""

import argparse
from pathlib import Path

import torch

from benchmarks.data import data_folder
from clipshift.adapters.methods.auto.network import WEIGHTS, load_refiner
from clipshift.service.settings import Settings
from training import figures, shipped
from training.data import SCORED_MODELS, Library
from training.folds import EPISODES, seed, train_all, use_one_core, without
from training.replay import Subject

SECTIONS = {section.__name__: section for section in figures.SECTIONS + shipped.SECTIONS}


@torch.no_grad()
def score(library: Library, sections: list[str], asked: argparse.Namespace) -> None:
    model, seeds, companion = asked.model, asked.seeds, asked.companion
    pools = [library.pool(name, model, asked.images) for name in library.sets()]
    use_one_core()
    print(f"{model:34}", *(f"{pool.name[:6]:>6}" for pool in pools), "|   mean")
    for section in map(SECTIONS.get, sections):
        files = [without(library, pool.name) for pool in pools]
        files = [WEIGHTS] * len(pools) if asked.shipped or section in shipped.SECTIONS else files
        pairs = zip(pools, map(load_refiner, files), strict=True)
        print(f"\n{section.__name__}: {section.__doc__}", flush=True)
        seed()
        section([Subject(pool, refiner, companion) for pool, refiner in pairs], seeds, library)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m training", description=__doc__)
    parser.add_argument("--cache", type=Path, default=Settings().cache_dir / "training")
    commands = parser.add_subparsers(dest="command", required=True)
    training = commands.add_parser(
        "train", help="write the weights that ship, and those that score"
    )
    training.add_argument("--episodes", type=int, default=EPISODES)
    scoring = commands.add_parser("score", help="print the figures, training first if need be")
    scoring.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    scoring.add_argument("--model", choices=SCORED_MODELS, default=SCORED_MODELS[0])
    scoring.add_argument("--seeds", type=int, default=5)
    scoring.add_argument("--images", type=int, help="a sample of each set, which saves encoding")
    scoring.add_argument("--no-companion", dest="companion", action="store_false")
    scoring.add_argument(
        "--shipped", action="store_true", help="use the weights that ship, for sets new to them"
    )
    arguments = parser.parse_args()

    library = Library(data_folder(), arguments.cache)
    if arguments.command == "train":
        return train_all(library, arguments.episodes)
    if unknown := set(arguments.sections) - SECTIONS.keys():
        parser.error(f"there is no section {min(unknown)}")
    if not (arguments.shipped or all(without(library, name).exists() for name in library.sets())):
        train_all(library)
    return score(library, arguments.sections or list(SECTIONS), arguments)


if __name__ == "__main__":
    main()
