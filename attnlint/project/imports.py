"""Which of a project's files an import names, judged from their paths. Paths are strings here."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

from attnlint.findings import FileError
from attnlint.project.discovery import folders_upward

# Projects often name their own helper modules after these, without meaning to replace them.
_WELL_KNOWN = sys.stdlib_module_names | {
    *("diffusers", "einops", "flash_attn", "jax", "keras", "lightning", "numpy", "paddle"),
    *("tensorflow", "timm", "torch", "torchaudio", "torchvision", "transformers", "xformers"),
}
_INIT = "__init__.py"


class Imports:
    def __init__(self, root: Path, files: Sequence[Path], read: Callable[[Path], bytes]) -> None:
        self._root = str(root)
        self._read = read
        self._files = {str(file): file for file in files}
        self._folders = {self._root}
        for folder in set(map(os.path.dirname, self._files)):
            while len(folder) > len(self._root) and folder not in self._folders:
                self._folders.add(folder)
                folder = os.path.dirname(folder)
        self._found: dict[tuple[Path, str, int], Path | None] = {}

    def find(self, importer: Path, name: str, level: int) -> Path | None:
        key = importer, name, level
        if key not in self._found:
            parts = name.split(".") if name else []
            if level:
                above = list(folders_upward(os.path.dirname(importer)))
                base = above[min(level, len(above)) - 1]
                self._found[key] = self._module(base, parts)
            else:
                self._found[key] = self._absolute(importer, parts) if parts else None
        return self._found[key]

    def _absolute(self, importer: Path, parts: list[str]) -> Path | None:
        """As in Python, a module or regular package anywhere beats a namespace package."""
        top, in_namespace = parts[0], None
        for folder in self._search_path(importer, top):
            found = self._module(folder, [top])
            if found is None or (found == importer and importer.name != _INIT):
                continue
            if str(found) in self._files:
                if module := self._module(folder, parts):
                    return module
            elif top not in _WELL_KNOWN:
                in_namespace = in_namespace or self._module(folder, parts)
        return in_namespace

    def _search_path(self, importer: Path, top: str) -> Iterator[str]:
        """The folders that are likely to be on `sys.path` when `importer` runs, best first."""
        own = os.path.dirname(importer)
        above = [folder for folder in folders_upward(own) if folder in self._folders]
        for folder in above:
            # Beside a script, a file with a well-known name is as likely to be a helper.
            is_own_package = str(importer).startswith(os.path.join(folder, top, ""))
            is_believable = top not in _WELL_KNOWN or is_own_package or folder == own == self._root
            if is_believable and not self._is_in_package(folder):
                yield folder
        if top not in _WELL_KNOWN or self._is_package(os.path.join(self._root, top)):
            yield self._root
        yield os.path.join(self._root, "src")
        if top == os.path.basename(self._root) and self._is_package(self._root):
            yield os.path.dirname(self._root)
        if top in _WELL_KNOWN:
            return
        yield from sorted(
            self._package_homes.get(top, ()), key=lambda home: -len(os.path.commonpath([home, own]))
        )
        # A script inside a package still has its own folder on the path.
        if not self._is_package(own) or (self._module(own, [top]) and self._is_script(importer)):
            yield own

    def _module(self, folder: str, parts: list[str]) -> Path | None:
        path = os.path.join(folder, *parts)
        file = self._files.get(os.path.join(path, _INIT))
        if file is None and parts:
            file = self._files.get(path + ".py")
        return file or (Path(path) if path in self._folders else None)

    def _is_package(self, folder: str) -> bool:
        return os.path.join(folder, _INIT) in self._files

    def _is_in_package(self, folder: str) -> bool:
        """The root does not count: a stray `__init__.py` there is common."""
        while len(folder) > len(self._root):
            if self._is_package(folder):
                return True
            folder = os.path.dirname(folder)
        return False

    def _is_script(self, file: Path) -> bool:
        try:
            return file.suffix == ".ipynb" or b"__main__" in self._read(file)
        except FileError:
            return False

    @cached_property
    def _package_homes(self) -> dict[str, list[str]]:
        """For each top-level package's name, the folders that hold one."""
        homes: dict[str, list[str]] = {}
        for folder in sorted(self._folders - {self._root}):
            home, name = os.path.split(folder)
            if self._is_package(folder) and not self._is_in_package(home):
                homes.setdefault(name, []).append(home)
        return homes
