"""Trains `auto`'s weights, and scores each image set with weights that have never seen it.

CLIPSHIFT_TEST_DATA is the folder of sets; see docs/training.md.
"""

import argparse
import random
from pathlib import Path

import torch
from safetensors.torch import save_file

from benchmarks.data import data_folder
from clipshift.adapters.methods.auto.network import WEIGHTS, load_refiner
from clipshift.service.settings import Settings
from training import figures, shipped
from training.data import MODELS, SCORED_MODELS, Library
from training.fit import Pupil, train
from training.replay import Subject

FOLDS = 3
EPISODES = 14_000
SECTIONS = {section.__name__: section for section in figures.SECTIONS + shipped.SECTIONS}


def seed() -> None:
    random.seed(0)
    torch.manual_seed(0)


def folds(library: Library) -> dict[str, int]:
    """The sets are dealt out by their number of classes, so that each fold has every kind."""
    sets = sorted(library.sets(), key=lambda name: len(library.task(name)["classes"]))
    return {name: place % FOLDS for place, name in enumerate(sets)}


def fold_file(library: Library, fold: int) -> Path:
    return library.cache / f"without-fold-{fold}.safetensors"


def train_all(library: Library, episodes: int) -> None:
    pools = [library.pool(name, model) for model in MODELS for name in library.sets()]
    seed()
    pupils = {fold: Pupil() for fold in range(FOLDS)}
    train(pupils, pools, folds(library), episodes)
    for fold, pupil in pupils.items():
        save_file(pupil.refiner.state_dict(), fold_file(library, fold))
    # The weights that ship go on from one fold's, now with all the sets.
    train({None: pupils[0]}, pools, folds(library), episodes // 5)
    save_file(pupils[0].refiner.state_dict(), WEIGHTS)


@torch.no_grad()
def score(library: Library, sections: list[str], model: str, seeds: int, companion: bool) -> None:
    fold_of, pools = folds(library), [library.pool(name, model) for name in library.sets()]
    print(f"{model:34}", *(f"{pool.name[:6]:>6}" for pool in pools), "|   mean")
    for section in map(SECTIONS.get, sections):
        files = [fold_file(library, fold_of[pool.name]) for pool in pools]
        files = [WEIGHTS] * len(pools) if section in shipped.SECTIONS else files
        pairs = zip(pools, map(load_refiner, files), strict=True)
        print(f"\n{section.__name__}: {section.__doc__}", flush=True)
        seed()
        section([Subject(pool, refiner, companion) for pool, refiner in pairs], seeds, library)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m training", description=__doc__)
    parser.add_argument("--cache", type=Path, default=Settings().cache_dir / "training")
    commands = parser.add_subparsers(dest="command", required=True)
    training = commands.add_parser("train", help="write each fold's weights, and those that ship")
    training.add_argument("--episodes", type=int, default=EPISODES)
    scoring = commands.add_parser("score", help="print the figures, training first if need be")
    scoring.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    scoring.add_argument("--model", choices=SCORED_MODELS, default=SCORED_MODELS[0])
    scoring.add_argument("--seeds", type=int, default=5)
    scoring.add_argument("--no-companion", dest="companion", action="store_false")
    arguments = parser.parse_args()

    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # beliefs underflow all the time, and denormals are slow
    library = Library(data_folder(), arguments.cache)
    if arguments.command == "train":
        return train_all(library, arguments.episodes)
    if unknown := set(arguments.sections) - SECTIONS.keys():
        parser.error(f"there is no section {min(unknown)}")
    if not fold_file(library, FOLDS - 1).exists():
        train_all(library, EPISODES)
    sections = arguments.sections or list(SECTIONS)
    return score(library, sections, arguments.model, arguments.seeds, arguments.companion)


if __name__ == "__main__":
    main()
