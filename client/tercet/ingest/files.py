"""Finds the files under a path that are worth reading."""

import os
import shutil
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

from pathspec import GitIgnoreSpec

Rules = list[tuple[Path, GitIgnoreSpec]]  # each with the folder that it is relative to, outermost first


def find(root: Path, unreadable: Callable[[Path, str], None]) -> Iterator[Path]:
    """A file that is named is always read. In a folder, what git ignores, hidden files and links are skipped."""
    if not root.is_dir():
        yield root
        return
    repository = repository_of(root)
    rules: Rules = []
    if repository:
        rules += [rule for file in _excludes(repository) for rule in _rules(repository, file)]
        for folder in reversed(root.parents):
            if folder.is_relative_to(repository):
                rules += _rules(folder, folder / ".gitignore")
    yield from _walk(root, rules, unreadable)


def repository_of(path: Path) -> Path | None:
    return next((folder for folder in (path, *path.parents) if (folder / ".git").exists()), None)


def _walk(folder: Path, rules: Rules, unreadable: Callable[[Path, str], None]) -> Iterator[Path]:
    try:
        rules = rules + _rules(folder, folder / ".gitignore")
        paths = sorted(folder.iterdir())
    except OSError as error:
        unreadable(folder, error.strerror or str(error))
        return
    for path in paths:
        if path.name.startswith(".") or path.is_symlink() or _ignored(path, rules):
            continue
        if path.is_dir():
            yield from _walk(path, rules, unreadable)
        elif path.is_file():
            yield path


def _ignored(path: Path, rules: Rules) -> bool:
    for folder, spec in reversed(rules):
        verdict = spec.check_file(path.relative_to(folder).as_posix() + "/" * path.is_dir()).include
        if verdict is not None:
            return verdict
    return False


def _rules(folder: Path, file: Path) -> Rules:
    if not file.is_file():
        return []
    return [(folder, GitIgnoreSpec.from_lines(file.read_text("utf-8-sig", errors="replace").splitlines()))]


def _excludes(repository: Path) -> list[Path]:
    """The user's and the repository's own ignore files. A worktree keeps the second elsewhere, so git is asked."""
    default = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "git", "ignore")
    personal = _git(repository, "config", "--path", "core.excludesFile") or default
    local = _git(repository, "rev-parse", "--git-path", "info/exclude") or ".git/info/exclude"
    return [Path(personal).expanduser(), repository / local]


def _git(repository: Path, *arguments: str) -> str:
    if not shutil.which("git"):
        return ""
    return subprocess.run(["git", *arguments], cwd=repository, capture_output=True, text=True).stdout.strip()
