"""Finds a model's snapshots in the Hugging Face hub's cache, and downloads one without ever waiting for good."""

import json
import os
import re
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

import huggingface_hub
from huggingface_hub import constants
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError, RevisionNotFoundError

from edge_service.encoders.pinning import ModelFiles
from protofed.errors import BadInput, NotFound, first_line

PATIENCE_SECONDS: float = constants.HF_HUB_DOWNLOAD_TIMEOUT if os.environ.get("HF_HUB_DOWNLOAD_TIMEOUT") else 30
"""How long a download may go without progress. One that is slow but moves may take as long as it needs."""
COMMIT = re.compile("[0-9a-f]{40}")

# Weights only as safetensors, and no code.
_FILES = ["config.json", "preprocessor_config.json", "model*.safetensors*"]
_FILES += ["tokenizer*", "vocab*", "merges.txt", "*_tokens*.json", "s*.model"]
_INPUT_FILES = ["preprocessor_config.json", "tokenizer.json", "vocab*", "s*.model"]

# Progress is read from the files' sizes. Xet writes them late, and plain downloads would write 10 MB at a time.
constants.HF_HUB_DISABLE_XET = True
constants.DOWNLOAD_CHUNK_SIZE = 16 * 1024


def cached(name: str) -> list[ModelFiles]:
    """The model's whole snapshots, with no call to the hub. The last known `main` is first, and then the newest."""
    repository, main = _repository(name), ""
    with suppress(OSError, ValueError):
        main = (repository / "refs/main").read_text().strip()
    try:
        folders = [folder for folder in (repository / "snapshots").iterdir() if _is_whole(name, folder)]
        folders.sort(key=lambda folder: (folder.name == main, folder.stat().st_mtime), reverse=True)
    except OSError:
        return []
    return [ModelFiles(name, folder, folder.name) for folder in folders]


def download(name: str, commit: str, check: Callable[[Path], None], remedy: str) -> ModelFiles:
    """Bring the model into the cache, at this commit or else at `main`. Raises NotFound if the commit is not there.

    `check` may refuse the snapshot as soon as it holds config.json. `remedy` ends a message about a hub that fails.
    """
    failure = f"cannot get the model {name}{f' at commit {commit}' if commit else ''}"
    if constants.HF_HUB_OFFLINE:
        raise BadInput(f"{failure}: it is not in the hub's cache, and HF_HUB_OFFLINE is set; {remedy}")
    try:
        _cache().mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=_cache()).close()
        folder = _Download(name, commit, check).wait()
    except BadInput:
        raise
    except RevisionNotFoundError:
        raise NotFound(f"{failure}: the hub has no such commit; copy the model from a machine that has it") from None
    except Exception as error:  # the client passes on those of its HTTP library
        raise BadInput(f"{failure}: {_explain(error, remedy)}") from None
    return ModelFiles(name, folder, folder.name)


def weight_files(folder: Path) -> list[Path]:
    """The files that transformers takes the weights from, whether or not they are all there."""
    single, index = folder / "model.safetensors", folder / "model.safetensors.index.json"
    if single.is_file() or not index.is_file():
        return [single]
    return [folder / shard for shard in sorted(set(json.loads(index.read_bytes())["weight_map"].values()))]


class _Download:
    """A download in a thread that can be abandoned: the client retries for minutes, and waits for locks forever."""

    def __init__(self, name: str, commit: str, check: Callable[[Path], None]) -> None:
        self._name, self._revision, self._check = name, commit or "main", check
        self._endpoint, self._cache, self._repository = constants.ENDPOINT, _cache(), _repository(name)
        self._result: Future[Path] = Future()
        self._abandoned = False

    def wait(self) -> Path:
        """The snapshot's folder. Another process that downloads the same files counts as progress too."""
        threading.Thread(target=self._run, name=f"download of {self._name}", daemon=True).start()
        sizes, moved = self._sizes(), time.monotonic()
        while not wait([self._result], min(PATIENCE_SECONDS / 10, 1)).done:
            if (latest := self._sizes()) != sizes:
                sizes, moved = latest, time.monotonic()
            elif time.monotonic() - moved > PATIENCE_SECONDS:
                self._abandoned = True
                raise TimeoutError(f"no progress for {PATIENCE_SECONDS:g} s")
        return self._result.result()

    def _sizes(self) -> dict[Path, int]:
        sizes = {}
        for path in (*self._repository.glob("blobs/*"), *self._repository.glob("snapshots/*/*")):
            with suppress(FileNotFoundError):  # it has just been finished and renamed
                sizes[path] = path.stat().st_size
        return sizes

    def _run(self) -> None:
        try:
            self._result.set_result(self._snapshot())
        except Exception as error:
            self._result.set_exception(error)

    def _snapshot(self) -> Path:
        api = huggingface_hub.HfApi(endpoint=self._endpoint)
        listing = api.model_info(self._name, revision=self._revision, timeout=2 * PATIENCE_SECONDS)
        if not listing.sha or not COMMIT.fullmatch(listing.sha) or self._revision not in ("main", listing.sha):
            raise ValueError(f"it answered with the commit {listing.sha}")
        offered = [sibling.rfilename for sibling in listing.siblings or ()]
        files = [file for file in offered if any(fnmatchcase(file, pattern) for pattern in _FILES)]
        if "config.json" not in files:
            raise BadInput(f"the model {self._name} has no config.json, so transformers cannot load it: choose another")

        def get(file: str) -> Path:
            if self._abandoned:
                raise TimeoutError
            return Path(api.hf_hub_download(self._name, file, revision=listing.sha, cache_dir=self._cache))

        folder = get("config.json").parent
        self._check(folder)
        if not {"model.safetensors", "model.safetensors.index.json"} & set(files):
            raise BadInput(f"the model {self._name} has no safetensors weights, and no others load: choose another")
        for file in sorted(files, key=lambda file: file.endswith(".safetensors")):  # with its weights, it is whole
            get(file)
        if self._revision == "main":  # the client notes this only if it is asked for files by the branch's name
            (self._repository / "refs").mkdir(exist_ok=True)
            (self._repository / "refs/main").write_text(listing.sha)
        return folder


def _explain(error: Exception, remedy: str) -> str:
    if isinstance(error, GatedRepoError):
        return "it is gated; accept its terms on the hub, and set HF_TOKEN to a token of that account"
    if isinstance(error, RepositoryNotFoundError):
        return f"the hub has no such model, or it is private; check the name and HF_TOKEN, or else {remedy}"
    if isinstance(error, OSError) and error.errno:
        return (
            f"the hub's cache {_cache()} cannot be written ({error.strerror}); "
            "set HF_HOME to a folder that this user can write to, and that has room"
        )
    return f"the hub did not give it ({first_line(error)[:200]}); {remedy}"


def _is_whole(name: str, folder: Path) -> bool:
    """Whether a snapshot has the model's settings, its weights, and a tokenizer or a preprocessor."""
    try:
        # Where the client has kept the commit's list of files, it raises if one is missing.
        huggingface_hub.snapshot_download(name, revision=folder.name, allow_patterns=_FILES, local_files_only=True)
        needed = [folder / "config.json", *weight_files(folder)]
    except (OSError, ValueError, KeyError):
        return False
    inputs = [file for pattern in _INPUT_FILES for file in folder.glob(pattern)]
    return bool(COMMIT.fullmatch(folder.name)) and all(map(Path.is_file, needed)) and any(map(Path.is_file, inputs))


def _cache() -> Path:
    return Path(constants.HF_HUB_CACHE).expanduser()


def _repository(name: str) -> Path:
    return _cache() / f"models--{name.replace('/', '--')}"
