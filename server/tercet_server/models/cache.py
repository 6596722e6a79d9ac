"""The user's cache of exported models. A model that is missing from it is downloaded and exported."""

import hashlib
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import filelock
import numpy as np
import platformdirs

from tercet.errors import InvalidInput
from tercet_server.models.local import CARD, MIN_AGREEMENT, LocalEmbedder

_FORMAT = 5  # raised when an export's contents change


def load(model: str) -> LocalEmbedder:
    """`model` is a sentence-transformers name or folder, or a folder that `tercet model fetch` wrote."""
    folder = exported(model)
    try:
        embedder = LocalEmbedder(folder)
        agreement = float(embedder.embed_queries([embedder.card.probe])[0] @ np.array(embedder.card.probe_vector))
    except Exception as error:  # the runtime and the tokenizer share no narrower type
        raise InvalidInput(f"The model in {folder} cannot be loaded ({error}); delete it and fetch it again.") from None
    if not agreement >= MIN_AGREEMENT:
        raise InvalidInput(f"The model in {folder} gives wrong vectors on this machine; delete it and fetch it again.")
    return embedder


def fetch(model: str, folder: Path) -> None:
    """Copies the export to a folder that needs nothing else."""
    if folder.exists() and any(folder.iterdir()) and not (folder / CARD).is_file():
        raise InvalidInput(f"{folder} holds other files; name a new or empty folder.")
    if (source := exported(model)).resolve() == folder.resolve():
        return
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for file in sorted(source.iterdir(), key=lambda file: file.name != CARD):
            # Replaced, not overwritten, because a running server maps the weights.
            shutil.copyfile(file, folder / "partial").replace(folder / file.name)
    except OSError as error:
        raise InvalidInput(f"{folder} cannot be written: {error.strerror}.") from None


def exported(model: str) -> Path:
    source = Path(model).expanduser()
    if (source / CARD).is_file():
        return source
    model = str(source.resolve()) if source.is_dir() else model
    folder = _cache_folder(model)
    if not (folder / CARD).is_file():
        try:
            _export(model, folder)
        except OSError as error:
            raise InvalidInput(
                f"The cache {folder.parent} cannot be written ({error.strerror}); "
                "pass --model a folder that `tercet model fetch` wrote."
            ) from None
    return folder


def holds(model: str) -> bool:
    """Whether a model of this name has been exported."""
    return not Path(model).is_absolute() and (_cache_folder(model) / CARD).is_file()


def _cache_folder(model: str) -> Path:
    source, identity = Path(model), model
    if source.is_absolute():  # A model in a folder is exported again when its files change.
        files = sorted(path for path in source.rglob("*") if path.is_file())
        identity = repr([(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in files])
    name = f"{source.name[:60]}-{hashlib.sha256(f'{_FORMAT} {identity}'.encode()).hexdigest()[:12]}"
    return platformdirs.user_cache_path("tercet") / "models" / name


def _export(model: str, folder: Path) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(f"{folder}.lock"):  # servers that start together export once
        if (folder / CARD).is_file():
            return
        for leftover in (folder, *folder.parent.glob(f"{folder.name}.partial*")):
            shutil.rmtree(leftover, ignore_errors=True)
        partial = Path(tempfile.mkdtemp(prefix=f"{folder.name}.partial", dir=folder.parent))
        command = [sys.executable, "-m", "tercet_server.models.export", model, str(partial)]
        result = subprocess.run(command, stdout=subprocess.PIPE, text=True)
        if result.returncode:
            shutil.rmtree(partial)
            cause = " ".join(result.stdout.split())[-400:] or f"the export ended with status {result.returncode}"
            raise InvalidInput(
                f"The embedding model {model} cannot be used: {cause} "
                "(Without a network, pass --model a folder that `tercet model fetch` wrote.)"
            )
        partial.rename(folder)
