"""What a model may be called."""

from pathlib import Path

SHORT_NAMES = {"SigLIP2-B-16": "hf-hub:timm/ViT-B-16-SigLIP2"} | {
    name: f"{name}:openai" for name in ("ViT-B-16", "ViT-B-32", "ViT-L-14", "RN50")
}
FAST = "+fast"  # after a name: on a CPU, also take the shortcuts that cost some accuracy
FORMS = (
    f"{', '.join(SHORT_NAMES)}, an open_clip name:tag, hf-hub:repo or a folder, "
    f"with {FAST} after it if you like"
)


def source_of(name: str) -> str:
    """Where the weights come from: `architecture:tag`, `hf-hub:repo` or `local-dir:folder`."""
    name = name.removesuffix(FAST)
    if name in SHORT_NAMES or name.startswith("hf-hub:"):
        return SHORT_NAMES.get(name, name)
    if (folder := Path(name).expanduser()).is_dir():
        return f"local-dir:{folder.resolve()}"
    return name.replace("/", "-")
