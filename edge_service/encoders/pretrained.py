"""Finds a pretrained model by name, loads it and identifies it: from the models folder, the hub's cache or the hub."""

import hashlib
import json
import logging
import shutil
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import safe_open
from torch import Tensor

from edge_service.encoders import families, hub
from edge_service.encoders.families import Kind
from edge_service.encoders.pinning import ModelFiles, current_pin
from protofed import storage
from protofed.errors import BadInput, NotFound, first_line
from protofed.names import some

log = logging.getLogger(__name__)

_COMMIT_FILE = "hub-commit.txt"

# They report every unused tensor of a checkpoint, and draw progress bars into the log.
transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]


def copies(
    name: str, kind: Kind, models: Path | None, commit: str = "", *, stored: bool = False
) -> Iterator[ModelFiles]:
    """The copies of a model that a job could use, the likeliest first. Each is downloaded only when it is asked for.

    A copy in the models folder is the only one. Go past the first only for a `stored` model or a running job, whose
    fingerprint tells which copy fits. Raises BadInput if there is none, or if `commit` could not be had.
    """
    if found := _in_folder(name, models):
        yield found
        return
    command = f"protofed encoder fetch {name}{f' --commit {commit}' if commit else ''}"
    remedy = f"run `{command}` on a connected machine to fill {models or 'the folder that --models names'}"

    def download(revision: str) -> ModelFiles:
        return hub.download(
            name, revision, lambda at: None if stored else families.check_family(name, at, kind), remedy
        )

    cached = hub.cached(name)
    if not commit:
        yield from cached
        try:
            if (latest := download("")).commit not in [files.commit for files in cached]:
                yield latest
        except BadInput as error:
            if not cached:
                raise
            log.warning("no copy in the hub's cache fits, and %s", error)
        return
    try:
        yield next((files for files in cached if files.commit == commit), None) or download(commit)
    except BadInput as error:
        if stored:  # another commit may differ only in its README
            yield from cached
            if isinstance(error, NotFound):
                with suppress(BadInput):
                    yield download("")
        raise


def locate(name: str, kind: Kind, models: Path | None) -> Path:
    """The folder of the copy to build on. transformers is never given the name, which it would also try as a path."""
    pin = current_pin()
    files = pin.files if pin.files and pin.files.name == name else next(copies(name, kind, models))
    if not pin.first_format:  # such a model may be of any family, and opens if its encoder passes the other checks
        families.check_family(name, files.folder, kind)
    return files.folder


def fetch(name: str, kind: Kind | None, models: Path, commit: str = "") -> tuple[ModelFiles, bool]:
    """Copy a model into `models`. Returns the copy, and whether it is new.

    A copy that is there already stays, since jobs depend on its weights.
    """

    def check(folder: Path) -> None:
        families.check_family(name, folder, kind)

    if found := _in_folder(name, models):
        check(found.folder)
        if commit not in ("", found.commit):
            raise BadInput(
                f"{found.folder} holds {name} at {f'commit {found.commit}' if found.commit else 'an unknown commit'}, "
                f"and jobs may depend on it: move it away to get commit {commit}, or fill another folder"
            )
        return found, False
    source = next((files for files in hub.cached(name) if commit in ("", files.commit)), None)
    source = source or hub.download(name, commit, check, "check the connection, and try again")
    check(source.folder)
    folder = models / name
    draft = folder.with_name(f".{folder.name}.draft")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    for file in filter(Path.is_file, source.folder.iterdir()):
        storage.sync(Path(shutil.copyfile(file, draft / file.name)))  # the hub's cache holds links
    storage.write_bytes(draft / _COMMIT_FILE, f"{source.commit}\n".encode())
    storage.publish(draft, folder)
    return ModelFiles(name, folder, source.commit), True


def load(folder: Path) -> tuple[Any, set[str]]:
    """The model, and the names of the tensors that its checkpoint lacks. Give those to `check_output`."""
    model, report = transformers.AutoModel.from_pretrained(
        folder, use_safetensors=True, trust_remote_code=False, dtype=torch.float32, output_loading_info=True
    )
    return model.eval(), set(report["missing_keys"])


@torch.no_grad()
def check_output(name: str, model: Any, missing: Collection[str], run: Callable[[], Tensor]) -> None:
    """Refuse a model if `run` depends on chance: on random numbers, or on `missing` tensors, which are left random.

    A checkpoint may well lack what is never used here, such as a mask token. So the missing tensors hold NaN for one
    call, and the output shows whether any was used.
    """
    first = run()
    if not first.isfinite().all():
        raise BadInput(f"the model {name} gives features that are not numbers: its weights are damaged, copy it again")
    tensors = {key: value for key, value in model.state_dict().items() if key in missing and value.is_floating_point()}
    kept = {key: tensor.clone() for key, tensor in tensors.items()}
    for tensor in tensors.values():
        tensor.fill_(torch.nan)
    second = run()
    for key, tensor in tensors.items():
        tensor.copy_(kept[key])
    if not second.isfinite().all():
        raise BadInput(
            f"the checkpoint of the model {name} lacks weights that it uses ({some(sorted(tensors))}), so they would "
            "be random: copy it again with the config.json that belongs to it, or choose another model"
        )
    if not torch.allclose(first, second, rtol=1e-3, atol=1e-4):
        raise BadInput(f"the model {name} gives other features at each call: choose another")


def fingerprint(name: str, folder: Path, *more: object, weights: bool = True) -> str:
    """A hash of the model's settings, of `more` and of its weights.

    All are read from its files, not from transformers, whose releases rename and split tensors.
    """
    digest = hashlib.sha256(json.dumps([families.output_settings(name, folder), more], sort_keys=True).encode())
    tensors = {}
    for file in hub.weight_files(folder) if weights else ():
        with safe_open(file, "pt") as checkpoint:
            for key in checkpoint.keys():  # noqa: SIM118
                values = checkpoint.get_tensor(key).float().numpy()
                tensors[key] = [values.shape, hashlib.sha256(values.data).hexdigest()]
    digest.update(json.dumps(tensors, sort_keys=True).encode())
    return digest.hexdigest()


@contextmanager
def loading(name: str, folder: Path, advice: str = "") -> Iterator[None]:
    """Turn whatever a library raises within the block into BadInput that names the model."""
    try:
        yield
    except BadInput:
        raise
    except Exception as error:  # each file has its own parser, with its own errors
        raise BadInput(f"cannot load the model {name} from {folder}: {first_line(error)}{advice}") from None


def _in_folder(name: str, models: Path | None) -> ModelFiles | None:
    for folder in (models / name, models / Path(name).name) if models else ():
        if (folder / "config.json").is_file():
            commit = ""
            with suppress(OSError, ValueError):
                commit = (folder / _COMMIT_FILE).read_text().strip()
            return ModelFiles(name, folder, commit if hub.COMMIT.fullmatch(commit) else "")
    return None
