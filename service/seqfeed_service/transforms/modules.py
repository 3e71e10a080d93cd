"""Imports the modules that lie beside a job file, apart from those of every other job.

Two jobs in one service may each have a `utils.py`. So a job's own modules are in `sys.modules`, and
its folders on the path, only while its code runs.
"""

import ast
import importlib
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.util import resolve_name
from pathlib import Path
from types import ModuleType

from seqfeed_service.util.hashing import fingerprint_of

_loaded: dict[bytes, dict[str, ModuleType]] = {}


class JobModule:
    """A context manager: inside it, imports find this job's modules."""

    def __init__(self, name: str, folders: Sequence[str], version: object = None) -> None:
        """Import the module. It may remember files that it read, so each `version` gets its own."""
        self._folders = list(folders)
        files = _own_files(name, [Path(folder) for folder in folders])
        code = [(each, path.read_bytes()) for each, path in sorted(files.items())]
        self._names = {parent for each in files for parent in _with_parents(each)}
        self._own = _loaded.setdefault(fingerprint_of(self._folders, code, version), {})
        self._others: dict[str, ModuleType] = {}
        importlib.invalidate_caches()
        with self:
            self.module = importlib.import_module(name)
        if not files and (installed := getattr(self.module, "__file__", None)):
            code = [(name, Path(installed).read_bytes())]
        # It covers the module, and all that it imports from beside the job.
        self.code_fingerprint = fingerprint_of(code)

    def __enter__(self) -> None:
        if self._names:
            self._others = _swap(self._names, self._own)
            sys.path[:0] = self._folders
            # The folder is the user's, so no __pycache__ is left in it.
            self._wrote_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True

    def __exit__(self, *_: object) -> None:
        if self._names:
            self._own.update(_swap(self._names, self._others))
            sys.dont_write_bytecode = self._wrote_bytecode
            for folder in self._folders:
                with suppress(ValueError):
                    sys.path.remove(folder)


def _swap(names: set[str], modules: dict[str, ModuleType]) -> dict[str, ModuleType]:
    removed = {name: sys.modules.pop(name) for name in names if name in sys.modules}
    sys.modules.update(modules)
    return removed


def _own_files(name: str, folders: list[Path]) -> dict[str, Path]:
    """Find the module, if it lies in the folders, and all that its imports reach there."""
    files: dict[str, Path] = {}
    waiting = [name]
    while waiting:
        for each in _with_parents(waiting.pop()):
            stems = [folder.joinpath(*each.split(".")) for folder in folders]
            paths = [path for s in stems for path in (s / "__init__.py", Path(f"{s}.py"))]
            if each not in files and (path := next(filter(Path.is_file, paths), None)):
                files[each] = path
                package = each if path.name == "__init__.py" else each.rpartition(".")[0]
                waiting += _imports(path, package)
    return files


def _imports(path: Path, package: str) -> Iterator[str]:
    for node in ast.walk(ast.parse(path.read_bytes(), path)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):  # The import itself will say so.
                base = resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{base}.{alias.name}" for alias in node.names)


def _with_parents(name: str) -> list[str]:
    parts = name.split(".")
    return [".".join(parts[:count]) for count in range(1, len(parts) + 1)]
