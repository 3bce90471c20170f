"""`clipshift download`: fetch weights now, to start without a network later."""

from clipshift.service.cli.common import Models, stdout
from clipshift.service.settings import load_settings


def download(model: Models = None) -> None:
    """Fetch models and the companion into the Hugging Face cache, to start without a network."""
    settings = load_settings(model=model)
    from clipshift.adapters.encoders import download_companion, load_backbone

    # Loading fetches just what a server will ask for, tokenizer included, and proves it whole.
    for name in dict.fromkeys(settings.model):
        stdout.print(f"{name} is ready (fingerprint {load_backbone(name, 'cpu').fingerprint}).")
    download_companion()
    stdout.print("The companion is ready.")
