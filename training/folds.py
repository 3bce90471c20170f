"""Trains a refiner for each set that has never seen it, and the one that ships."""

import copy
import pickle
import random
import shutil
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from itertools import islice
from pathlib import Path

import torch
from safetensors.torch import save

from clipshift.adapters.methods.auto.network import WEIGHTS, Refiner, load_refiner
from training.data import MODELS, Library, Pool
from training.fit import supply, train
from training.restrain import Trial, fit_restraint, trials

FOLDS = 3
NOTHING = "nothing"  # what the weights that ship leave out
EPISODES = 9000  # for a fold's refiner
BRANCH, TRIALS = 0.27, 0.05  # times as many again for a set's refiner, and for its trials


def seed() -> None:
    random.seed(0)
    torch.manual_seed(0)


def use_one_core() -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # beliefs underflow all the time, and denormals are slow


def without(library: Library, name: str) -> Path:
    """The weights that have never seen a set."""
    return library.cache / f"without-{name}.safetensors"


def trials_of(library: Library, fold: int) -> Path:
    return library.cache / f"trials-{fold}.pickle"


def all_pools(library: Library) -> list[Pool]:
    return [library.pool(name, *sample) for sample in MODELS.items() for name in library.sets()]


def train_fold(library: Library, episodes: int, fold: int) -> None:
    """Train without a fold's sets. Then, for each of them, go on with all the other sets.

    That is leave-one-out at a third of the cost. The weights that ship branch off in the same way,
    and leave nothing out.
    """
    seed()
    # The sets are dealt out by their number of classes, so that each fold has every kind.
    own = sorted(library.sets(), key=lambda name: len(library.task(name)["classes"]))[fold::FOLDS]
    groups = {name: name if name in own else "the rest" for name in library.sets()}
    pools, trunk = all_pools(library), Refiner()
    train({"trunk": trunk}, supply([p for p in pools if p.name not in own], groups), episodes)

    unseen = [*own, NOTHING] if fold == FOLDS - 1 else own
    refiners = {name: copy.deepcopy(trunk) for name in unseen}
    train(refiners, supply(pools, groups, stressed=own), round(BRANCH * episodes))
    for name, refiner in refiners.items():
        without(library, name).write_bytes(save(refiner.state_dict()))

    made = trials([pool for pool in pools if pool.name in own], refiners)
    count = round(TRIALS * episodes * len(own))
    trials_of(library, fold).write_bytes(pickle.dumps(list(islice(made, count))))


@cache
def all_trials(library: Library) -> list[Trial]:
    files = (trials_of(library, fold) for fold in range(FOLDS))
    return [trial for file in files for trial in pickle.loads(file.read_bytes())]


def restrain(library: Library, unseen: str) -> None:
    """Give a refiner a restraint that is fitted on the trials of all sets but the `unseen`."""
    seed()
    refiner = load_refiner(file := without(library, unseen))
    refiner.restraint = fit_restraint([t for t in all_trials(library) if t.name != unseen])
    file.write_bytes(save(refiner.state_dict()))


def train_all(library: Library, episodes: int = EPISODES) -> None:
    all_pools(library)  # encoded here, once
    with ProcessPoolExecutor(FOLDS, initializer=use_one_core) as processes:
        list(processes.map(partial(train_fold, library, episodes), range(FOLDS)))
        list(processes.map(partial(restrain, library), [*library.sets(), NOTHING]))
    shutil.copy(without(library, NOTHING), WEIGHTS)
