"""Runs each step in a process of its own, so that a crash or a hang costs only that step."""

import contextlib
import os
import platform
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import torch
import typer

ROOT = Path(__file__).parents[2]
GRACE = 5  # seconds for a step that is out of time to stop its servers


@dataclass(frozen=True)
class Step:
    name: str
    arguments: str  # of python -m
    seconds: int  # its limit. With their grace, all of them add up to under ten minutes.
    needs: tuple[str, ...] = ()  # modules beyond a plain install


def steps(device: str, models: list[str], small: bool) -> list[Step]:
    where = f"--device {device} --model {models[0]}"
    tour = f"{where} --small" if small else where
    every_model = f"--device {device} " + " ".join(f"--model {model}" for model in models)
    rounds = "--rounds 1 --seconds 0.5" if small else "--rounds 2 --seconds 2"
    return [
        Step("weights", "benchmarks.gpu.weights " + " ".join(models), 50),
        Step("tests", "pytest -q -m cuda tests/adapters", 60, ("pytest", "hypothesis", "skimage")),
        Step("towers", f"benchmarks.gpu.towers {every_model}" + " --small" * small, 70),
        Step("methods", f"benchmarks.gpu.tour methods {tour}", 110),
        Step("engine", f"benchmarks.gpu.tour engine {tour}", 70),
        Step("cascade", f"benchmarks.gpu.tour cascade {tour}", 60),
        Step("serving", f"benchmarks.serving {where} {rounds}", 140, ("skimage",)),
    ]


def offline(scratch: Path) -> dict[str, str]:
    """Random weights go by the real ones' names, so they must never reach the user's caches."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("CLIPSHIFT_")}
    return inherited | {
        "HF_HUB_CACHE": str(scratch / "hub"),
        "HF_HUB_OFFLINE": "1",
        "CLIPSHIFT_CACHE_DIR": str(scratch / "cache"),
        "XDG_CACHE_HOME": str(scratch),  # for a process that is started without those settings
        "PIP_NO_INDEX": "1",  # a peer that is not installed already is left out
        "ORT_DISABLE_TELEMETRY": "1",
        "PYTHONUNBUFFERED": "1",
    }


def run(step: Step, variables: dict[str, str], log: Path, patience: float) -> str:
    """Its outcome, in words."""
    if missing := [module for module in step.needs if not find_spec(module)]:
        log.write_text(outcome := f"skipped: {', '.join(missing)} not installed")
        return outcome
    command = [sys.executable, "-m", *step.arguments.split()]
    with log.open("w") as file:
        process = subprocess.Popen(command, stdout=file, stderr=file, env=variables, cwd=ROOT)
    try:
        return "FAILED" if process.wait(patience * step.seconds) else "passed"
    except subprocess.TimeoutExpired:
        return "FAILED: out of time"
    finally:
        process.send_signal(signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(GRACE)
        process.kill()


def main(
    device: str = "cuda",
    output: Annotated[Path, typer.Option(help="The folder for the results.")] = Path("gpu-results"),
    small: Annotated[bool, typer.Option(help="Few images and steps, as a CPU needs.")] = False,
    model: Annotated[
        list[str] | None,
        typer.Option(help="All are timed; the first runs the rest.", show_default="three kinds"),
    ] = None,
    only: Annotated[list[str] | None, typer.Option(help="A step. Repeat it for more.")] = None,
    patience: Annotated[float, typer.Option(help="Scales each step's time limit.")] = 1,
) -> None:
    """The CUDA tests, the towers, every method, the engine, the cascade and serving."""
    if (on_gpu := device.startswith("cuda")) and not torch.cuda.is_available():
        sys.exit("torch finds no GPU. To try the command itself, add --device cpu --small.")
    weights, *others = steps(device, model or ["SigLIP2-B-16", "ViT-B-32", "RN50"], small)
    if unknown := set(only or ()) - {step.name for step in others}:
        sys.exit(f"There is no step {min(unknown)}: {', '.join(step.name for step in others)}.")
    hardware = torch.cuda.get_device_name(device) if on_gpu else f"CPU ({platform.machine()})"
    lines = [f"# {hardware}, torch {torch.__version__}, random weights", ""]
    output.mkdir(parents=True, exist_ok=True)

    outcomes = []
    with tempfile.TemporaryDirectory() as scratch:
        for step in [weights, *(step for step in others if not only or step.name in only)]:
            log, started = output / f"{step.name}.txt", time.monotonic()
            if step.name == "tests" and not on_gpu:
                log.write_text(outcome := "skipped: they need a GPU")
            else:
                outcome = run(step, offline(Path(scratch)), log, patience)
            outcomes.append(outcome)
            print(title := f"{step.name}: {outcome} ({time.monotonic() - started:.0f} s)")
            lines += [f"## {title}", "", "```", log.read_text().strip(), "```", ""]
            (output / "summary.md").write_text("\n".join(lines))
    print(f"The results are in {output / 'summary.md'}.")
    sys.exit(any(outcome.startswith("FAILED") for outcome in outcomes))


if __name__ == "__main__":
    typer.run(main)
