"""Base models from the Hugging Face hub. They stay in its cache, and once there need no network."""

import io
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import huggingface_hub
from huggingface_hub import constants

from tiletune.engine import durable
from tiletune.engine.errors import HubError, ModelError
from tiletune.engine.models.registry import read_config
from tiletune.engine.models.weights import INDEX_FILE, MODEL_FILE, no_safetensors, shard_names, weight_files
from tiletune.engine.text.settings import SENTENCE_FILES, TOKENIZER_FILES


class Offer(NamedTuple):
    repository: str
    suits: str
    is_encoder: bool = False


_ENCODERS = {
    "sentence-transformers/all-MiniLM-L6-v2": "23M. An encoder, for labels in English: the quickest.",
    "sentence-transformers/all-MiniLM-L12-v2": "33M. An encoder, for labels in English, with twice the 23M's blocks.",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": (
        "118M. An encoder, for labels in some 50 languages. A 0.5 GB download."
    ),
    "ibm-granite/granite-embedding-small-english-r2": "48M. An encoder, for labels on long English texts.",
    "nomic-ai/modernbert-embed-base": (
        "149M. An encoder, for labels in English. A 0.6 GB download, and 10 times the 23M's arithmetic."
    ),
}
CATALOGUE = {
    "gpt2": Offer("openai-community/gpt2", "124M. Learns the style of English text: notes, stories, letters."),
    "distilgpt2": Offer("distilbert/distilgpt2", "82M. A smaller GPT-2: the quickest way to try an idea."),
    "HuggingFaceTB/SmolLM2-135M-Instruct": Offer(
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "135M. Already holds a conversation: take it for questions and replies.",
    ),
    "HuggingFaceTB/SmolLM2-360M-Instruct": Offer(
        "HuggingFaceTB/SmolLM2-360M-Instruct",
        "360M. For replies and JSON that the 135M gets wrong. A 0.7 GB download, and 2.7 times the 135M's arithmetic.",
    ),
    "HuggingFaceTB/SmolLM2-1.7B-Instruct": Offer(
        "HuggingFaceTB/SmolLM2-1.7B-Instruct",
        "1.7B. For free replies that need knowledge; train it with LoRA. A 3.4 GB download, and 13 times the 135M's "
        "arithmetic.",
    ),
    **{name: Offer(name, suits, is_encoder=True) for name, suits in _ENCODERS.items()},
}

_REPOSITORY = re.compile(r"(?!.*(--|\.\.))(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}", re.ASCII)
_REVISION = re.compile(r"(?!.*\.\.)\w[\w./-]{0,99}", re.ASCII)
_CONFIG_FILES = ("config.json", INDEX_FILE)
_CARD = "README.md"
_SMALL_FILES = (*_CONFIG_FILES, _CARD, "generation_config.json", *TOKENIZER_FILES, *SENTENCE_FILES)
_TIMEOUT_SECONDS = 15

Progress = Callable[[int, int], None]  # bytes so far, and in all


class _Snapshot(NamedTuple):
    folder: Path  # named after its commit
    sizes: dict[str, int]  # of each file that the commit has, whether it is downloaded or not


def repository_of(model: str) -> str:
    if not _REPOSITORY.fullmatch(model):
        raise _unknown(model)
    return CATALOGUE[model].repository if model in CATALOGUE else model


def cached(repository: str, revision: str | None = None) -> Path | None:
    """Returns the model's folder if its config, its weights and a vocabulary are in the cache. Asks no hub."""
    config = huggingface_hub.try_to_load_from_cache(repository, "config.json", revision=revision)
    if isinstance(config, str):
        folder = Path(config).parent
        with suppress(ModelError):
            weight_files(folder)
            if _has(folder, "tokenizer.json") or _has(folder, "vocab.json", "merges.txt"):
                return folder
    return None


def describe(repository: str, revision: str | None = None, *, with_tokenizer: bool) -> Path:
    """Downloads a model's config, or all its small files, and returns their folder, which is named after the commit."""
    return _snapshot(repository, revision, _SMALL_FILES if with_tokenizer else _CONFIG_FILES).folder


def fetch(repository: str, revision: str | None = None, progress: Progress | None = None) -> Path:
    """Downloads all of a model that is not in the cache, and returns its folder."""
    from tqdm import tqdm

    snapshot = _snapshot(repository, revision, _SMALL_FILES)
    missing = [name for name in _weight_names(snapshot) if not _has(snapshot.folder, name)]
    total, done, shown = sum(snapshot.sizes.get(name, 0) for name in missing), 0, 0

    class Reporter(tqdm):  # type: ignore[type-arg]
        def __init__(self, *args: Any, **options: Any) -> None:
            options.pop("name", None)
            options.update(file=io.StringIO(), disable=False, mininterval=0.5)
            super().__init__(*args, **options)

        def display(self, *_: Any, **__: Any) -> None:
            nonlocal shown
            shown = max(shown, min(total, done + int(self.n)))  # a retry may start the file again
            if progress:
                progress(shown, total)

    for name in missing:
        remove_cut_downloads()
        with _hub_errors(repository, revision):
            huggingface_hub.hf_hub_download(repository, name, revision=snapshot.folder.name, tqdm_class=Reporter)
        done += snapshot.sizes.get(name, 0)
    return snapshot.folder


def remove_cut_downloads() -> None:
    """Deletes what killed downloads left in the cache. The library neither resumes these files nor removes them."""
    cache = Path(constants.HF_HUB_CACHE)
    for path in cache.glob("models--*/blobs/*.*.incomplete"):
        lock = cache / ".locks" / path.parent.parent.name / f"{path.name.partition('.')[0]}.lock"
        if not durable.is_locked(lock):
            path.unlink(missing_ok=True)


def licence_of(folder: Path) -> str | None:
    """Reads the licence from the front matter of the model's card."""
    if (folder / _CARD).is_file():
        with suppress(Exception):  # a card that cannot be parsed names none, and is no reason to refuse the model
            licence = (huggingface_hub.metadata_load(folder / _CARD) or {}).get("license")
            return licence if isinstance(licence, str) else None
    return None


def _snapshot(repository: str, revision: str | None, names: Sequence[str]) -> _Snapshot:
    """Makes sure that each of these files is in the cache, if the commit has it, and that the model can be trained."""
    if revision is not None and not _REVISION.fullmatch(revision):
        raise _unknown_revision(repository, revision)
    try:
        snapshot = _from_cache(repository, revision, names) or _from_hub(repository, revision, names)
    except ModelError:
        if not (usable := _without_the_hub(repository, revision, names)):
            raise
        snapshot = usable
    if "config.json" not in snapshot.sizes:
        raise ModelError(f"{repository} has no config.json. Choose a transformers model.", param="model")
    read_config(snapshot.folder)
    _weight_names(snapshot)
    return snapshot


def _from_cache(repository: str, revision: str | None, names: Sequence[str]) -> _Snapshot | None:
    from huggingface_hub.errors import LocalEntryNotFoundError

    if sizes := _listed_sizes(repository, revision):
        with suppress(LocalEntryNotFoundError):
            folder = huggingface_hub.snapshot_download(
                repository, revision=revision, allow_patterns=list(names), local_files_only=True
            )
            return _Snapshot(Path(folder), sizes)
    return None


def _without_the_hub(repository: str, revision: str | None, names: Sequence[str]) -> _Snapshot | None:
    """Returns what the cache holds, if that is enough to train on. The card is not needed: it only names the licence.

    The library tells a whole snapshot from a part of one by the commit's list of files, which it keeps. A cache that
    was filled file by file has no such list, and is trusted only if tokenizer_config.json was asked for, which a
    program that wants just the weights leaves out.
    """
    if _listed_sizes(repository, revision):
        return _from_cache(repository, revision, [name for name in names if name != _CARD])
    folder = cached(repository, revision)
    # The library also remembers the files that a commit does not have.
    if folder and huggingface_hub.try_to_load_from_cache(repository, "tokenizer_config.json", revision=folder.name):
        return _Snapshot(folder, {path.name: path.stat().st_size for path in folder.iterdir()})
    return None


def _from_hub(repository: str, revision: str | None, names: Sequence[str]) -> _Snapshot:
    with _hub_errors(repository, revision):
        # snapshot_download would wait for ever on a silent hub, and would hide an error behind what is cached.
        huggingface_hub.model_info(repository, revision=revision, timeout=_TIMEOUT_SECONDS)
        folder = Path(huggingface_hub.snapshot_download(repository, revision=revision, allow_patterns=list(names)))
    if not (sizes := _listed_sizes(repository, folder.name)):
        raise HubError(f"The hub did not list the files of {repository}. Try again later.", param="model")
    return _Snapshot(folder, sizes)


def _listed_sizes(repository: str, revision: str | None) -> dict[str, int]:
    """Returns the size of each file by the library's list of a commit, or nothing if it has no list."""
    from huggingface_hub.errors import CachedRepoTreeNotFoundError, HFValidationError

    try:
        return {file.path: file.size for file in huggingface_hub.get_cached_repo_tree(repository, revision=revision)}
    except CachedRepoTreeNotFoundError:
        return {}
    except HFValidationError as error:
        raise _unknown(repository) from error


def _weight_names(snapshot: _Snapshot) -> list[str]:
    if MODEL_FILE in snapshot.sizes:
        return [MODEL_FILE]
    if INDEX_FILE in snapshot.sizes:
        return shard_names(snapshot.folder / INDEX_FILE)
    raise no_safetensors(sorted(snapshot.sizes))


def _has(folder: Path, *names: str) -> bool:
    return all((folder / name).is_file() for name in names)


@contextmanager
def _hub_errors(repository: str, revision: str | None) -> Iterator[None]:
    """Raises the library's errors by their causes. One of the cache's disk is raised as such."""
    from huggingface_hub import errors
    from huggingface_hub.utils import httpx  # type: ignore[attr-defined]  # whichever client it uses

    with durable.storage_errors(Path(constants.HF_HUB_CACHE)):
        try:
            yield
        except (httpx.HTTPError, OSError, errors.XetDownloadError) as raised:
            error = raised.__cause__ if isinstance(raised, errors.LocalEntryNotFoundError) else raised
            status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else None
            if isinstance(error, errors.GatedRepoError):
                message = f"{repository} is gated. Accept its terms on the hub, and set HF_TOKEN."
                raise ModelError(message, param="model") from raised
            if revision and status == 404 and not isinstance(error, errors.RepositoryNotFoundError):
                raise _unknown_revision(repository, revision) from raised
            if isinstance(error, errors.HfHubHTTPError) and status in (401, 403):
                raise _refused(repository, status, "authorization" in error.response.request.headers) from raised
            if status == 404:
                raise _unknown(repository) from raised
            if status == 429:
                cause = "the hub is limiting the rate of requests (429). Wait a few minutes, or set HF_TOKEN"
            elif status:
                cause = f"the hub has a fault of its own ({status}). Try again later"
            elif isinstance(error, errors.OfflineModeIsEnabled):
                cause = "HF_HUB_OFFLINE forbids a download. Unset it, or use local:NAME"
            elif isinstance(error, OSError) and error.errno:
                raise
            else:
                trouble = "did not answer in time" if isinstance(error, httpx.TimeoutException) else "cannot be reached"
                cause = f"the hub {trouble}. Check the network and any proxy, or use local:NAME"
            raise HubError(
                f"The model {repository!r} is not whole in the cache, and {cause}.", param="model"
            ) from raised


def _refused(repository: str, status: int, sent_token: bool) -> ModelError:
    """Explains a 401 or a 403. Without a token, the hub gives a private model and a wrong name the same 401."""
    if status == 403:
        cure = "Give your HF_TOKEN the right to read it" if sent_token else "Set HF_TOKEN to a token that may read it"
        message = f"The hub, or a proxy before it, forbids access to {repository} (403). {cure}, or check the proxy."
    elif sent_token:
        message = (
            f"The hub refused your token (401) for {repository}. Set HF_TOKEN to a valid one, or `hf auth logout`."
        )
    else:
        message = f"{repository} is private, or is not on the hub (401). Check the name, or set HF_TOKEN."
        return ModelError(message, param="model", code="model_not_found")
    return HubError(message, param="model", code="hub_refused")


def _unknown_revision(repository: str, revision: str | None) -> ModelError:
    message = f"{repository} has no revision {revision!r}. After the @, give a branch, a tag or a commit."
    return ModelError(message, param="model", code="model_not_found")


def _unknown(model: str) -> ModelError:
    return ModelError(
        f"There is no model {model!r}. Use gpt2 or another that GET /v1/models lists, a hub id, local:NAME, "
        "or a finished job's fine_tuned_model.",
        param="model",
        code="model_not_found",
    )
