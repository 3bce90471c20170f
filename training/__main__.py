"""Trains `auto`'s weights, and scores each image set with weights that have never seen it.

CLIPSHIFT_TEST_DATA is the folder of sets; see docs/training.md.
"""

import argparse
import random
from pathlib import Path

import torch
from safetensors.torch import save

from benchmarks.data import data_folder
from clipshift.adapters.methods.auto.network import WEIGHTS, Refiner, load_refiner
from clipshift.service.settings import Settings
from training import figures, shipped
from training.data import MODELS, SCORED_MODELS, Library, Pool
from training.fit import supply, train
from training.replay import Subject

FOLDS = ("fold-0", "fold-1", "fold-2")
EPISODES = 14_000
SECTIONS = {section.__name__: section for section in figures.SECTIONS + shipped.SECTIONS}


def seed() -> None:
    random.seed(0)
    torch.manual_seed(0)


def folds(library: Library) -> dict[str, str]:
    """The sets are dealt out by their number of classes, so that each fold has every kind."""
    sets = sorted(library.sets(), key=lambda name: len(library.task(name)["classes"]))
    return {name: FOLDS[place % len(FOLDS)] for place, name in enumerate(sets)}


def without(library: Library, unseen: str) -> Path:
    """The weights that have never seen a set, or a fold."""
    return library.cache / f"without-{unseen}.safetensors"


def train_folds(library: Library, pools: list[Pool], episodes: int) -> None:
    seed()
    refiners = {fold: Refiner() for fold in FOLDS}
    train(refiners, supply(pools, folds(library)), episodes)
    for fold, refiner in refiners.items():
        without(library, fold).write_bytes(save(refiner.state_dict()))


def branch(library: Library, pools: list[Pool], fold: str, episodes: int) -> None:
    """For each set of a fold, go on from the fold's weights with all the other sets.

    That is leave-one-out at a third of the cost. The weights that ship branch off in the same way,
    and leave nothing out.
    """
    own = [name for name, other in folds(library).items() if other == fold]
    files = {name: without(library, name) for name in own}
    files |= {"nothing": WEIGHTS} if fold == FOLDS[0] else {}
    refiners = {name: load_refiner(without(library, fold)).requires_grad_() for name in files}
    groups = {name: name if name in own else "the rest" for name in library.sets()}
    seed()
    train(refiners, supply(pools, groups, stressed=own), episodes)
    for name, file in files.items():
        file.write_bytes(save(refiners[name].state_dict()))


def train_all(library: Library, episodes: int) -> None:
    pools = [library.pool(name, model) for model in MODELS for name in library.sets()]
    train_folds(library, pools, episodes)
    for fold in FOLDS:
        branch(library, pools, fold, episodes // 7)


@torch.no_grad()
def score(library: Library, sections: list[str], model: str, seeds: int, companion: bool) -> None:
    pools = [library.pool(name, model) for name in library.sets()]
    print(f"{model:34}", *(f"{pool.name[:6]:>6}" for pool in pools), "|   mean")
    for section in map(SECTIONS.get, sections):
        files = [without(library, pool.name) for pool in pools]
        files = [WEIGHTS] * len(pools) if section in shipped.SECTIONS else files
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
    scoring.add_argument("--no-companion", dest="companion", action="store_false")
    arguments = parser.parse_args()

    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # beliefs underflow all the time, and denormals are slow
    library = Library(data_folder(), arguments.cache)
    if arguments.command == "train":
        return train_all(library, arguments.episodes)
    if unknown := set(arguments.sections) - SECTIONS.keys():
        parser.error(f"there is no section {min(unknown)}")
    if not all(without(library, name).exists() for name in library.sets()):
        train_all(library, EPISODES)
    sections = arguments.sections or list(SECTIONS)
    return score(library, sections, arguments.model, arguments.seeds, arguments.companion)


if __name__ == "__main__":
    main()
