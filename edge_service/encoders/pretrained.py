"""Finds a pretrained model by name: in the edge's own models folder, or else on the Hugging Face hub."""

from pathlib import Path

import huggingface_hub
import transformers
from huggingface_hub.errors import RepositoryNotFoundError

from shared.errors import BadInput

# Weights only as safetensors, and no code.
_FILES = ["config.json", "model*.safetensors*", "tokenizer*", "vocab*", "merges.txt", "*_tokens*.json", "s*.model"]

# They report every unused tensor of a checkpoint, and draw progress bars into the log.
transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]


def locate(name: str, models: Path | None) -> Path:
    """The model's folder. transformers is never given the name, which it would also try as a path."""
    for folder in (models / name, models / Path(name).name) if models else ():
        if (folder / "config.json").is_file():
            return folder
    try:
        return Path(huggingface_hub.snapshot_download(name, allow_patterns=_FILES))
    except Exception as error:  # the client passes on those of its HTTP library
        cause = "the hub has no such model" if isinstance(error, RepositoryNotFoundError) else "the hub did not give it"
        place = models / name if models else f"a folder {name} below --models"
        detail = str(error).strip().partition("\n")[0][:200]
        raise BadInput(
            f"cannot get the model {name}: {cause} ({detail}); check the name, or put it in {place}"
        ) from None
