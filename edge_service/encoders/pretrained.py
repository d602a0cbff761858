"""Finds a pretrained model by name: in the edge's own models folder, or else on the Hugging Face hub."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
import transformers
from huggingface_hub.errors import RepositoryNotFoundError

from shared import disk
from shared.errors import BadInput

# Weights only as safetensors, and no code.
_FILES = ["config.json", "preprocessor_config.json", "model*.safetensors*"]
_FILES += ["tokenizer*", "vocab*", "merges.txt", "*_tokens*.json", "s*.model"]

# They report every unused tensor of a checkpoint, and draw progress bars into the log.
transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]


def locate(name: str, models: Path | None) -> Path:
    """The model's folder. transformers is never given the name, which it would also try as a path."""
    if found := _in_folder(name, models):
        return found
    place = models or "the folder that --models names"
    return _download(name, f"check the name, or run `protofed encoder fetch` on a connected machine to fill {place}")


def fetch(name: str, models: Path) -> tuple[Path, bool]:
    """The model's folder below `models`, and whether it is new. One that is there stays: jobs depend on its weights."""
    if found := _in_folder(name, models):
        return found, False
    source, folder = _download(name, "check the name and the connection"), models / name
    if not any(source.glob("model*.safetensors")):
        raise BadInput(f"the model {name} has no safetensors weights, and no others are loaded: choose another")
    draft = folder.with_name(f".{folder.name}.draft")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    for file in filter(Path.is_file, source.iterdir()):
        disk.sync(Path(shutil.copyfile(file, draft / file.name)))  # the hub's cache holds links
    disk.publish(draft, folder)
    return folder, True


def load(folder: Path) -> Any:
    return transformers.AutoModel.from_pretrained(
        folder, use_safetensors=True, trust_remote_code=False, dtype=torch.float32
    )


@contextmanager
def loading(name: str, folder: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each file has its own parser, with its own errors
        cause = str(error).strip().partition("\n")[0]
        raise BadInput(f"cannot load the model {name} from {folder}: {cause}") from None


def _in_folder(name: str, models: Path | None) -> Path | None:
    folders = (models / name, models / Path(name).name) if models else ()
    return next((folder for folder in folders if (folder / "config.json").is_file()), None)


def _download(name: str, remedy: str) -> Path:
    try:
        return Path(huggingface_hub.snapshot_download(name, allow_patterns=_FILES))
    except Exception as error:  # the client passes on those of its HTTP library
        cause = "the hub has no such model" if isinstance(error, RepositoryNotFoundError) else "the hub did not give it"
        detail = str(error).strip().partition("\n")[0][:200]
        raise BadInput(f"cannot get the model {name}: {cause} ({detail}); {remedy}") from None
