"""Words for driving the console, and pictures that the stand-in model can learn."""

import random

from PIL import Image

from tests.support.photos import encoded

KEY = "console-key"
PATIENCE = 90_000  # ms; only a failure waits this long
COLOURS = {"red": (220, 40, 40), "blue": (40, 40, 220)}


def swatch(colour, seed=0):
    chance = random.Random(f"{colour} {seed}")
    samples = bytes(level + chance.randint(-35, 35) for level in COLOURS[colour] * 64)
    return encoded(Image.frombytes("RGB", (8, 8), samples).resize((64, 64)), "PNG")


def swatches(count, start=0):
    """Files by name, red and blue in turn."""
    colours = ((list(COLOURS)[seed % 2], seed) for seed in range(start, start + count))
    return {f"{colour}-{seed}.png": swatch(colour, seed) for colour, seed in colours}


def sign_in(page, address):
    page.goto(address)
    page.get_by_label("API key").fill(KEY)
    page.keyboard.press("Enter")


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def link(within, name):
    return within.get_by_role("link", name=name, exact=True)


def dialog(page):
    return page.get_by_role("dialog")


def panel(page, title):
    return page.get_by_role("region", name=title, exact=True)


def card(page, filename):
    return page.locator(".card").filter(has=page.get_by_text(filename, exact=True))


def as_files(images):
    return [{"name": n, "mimeType": "image/png", "buffer": data} for n, data in images.items()]


def choose(page, files):
    page.locator(".upload input[multiple]").set_input_files(files)


def labels(server, task):
    return [example["label"] for example in server.ok("GET", f"/tasks/{task}/examples")["examples"]]


def add_examples(server, task, images, label=None, holdout=False):
    """Each is labelled with its colour, unless `label` says otherwise."""
    fields = {"label": [label or name.split("-")[0] for name in images], "holdout": holdout}
    files = [("images", named) for named in images.items()]
    server.ok("POST", f"/tasks/{task}/examples", data=fields, files=files)
    server.adapt(task)
