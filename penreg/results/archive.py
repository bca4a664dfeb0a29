"""The container of a saved fit: a ZIP file of one JSON document and some NumPy arrays."""

from __future__ import annotations

import json
import os
import secrets
import shutil
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from io import BytesIO
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from penreg.version import __version__

VERSION = 3
DOCUMENT = "fit.json"
DTYPES = {"f": "<f8", "i": "<i8", "b": "|b1"}
# What zipfile, json and NumPy raise on bytes that they cannot read.
_UNREADABLE = (
    zipfile.BadZipFile,
    zlib.error,
    TokenError,
    EOFError,
    KeyError,
    MemoryError,
    OSError,
    OverflowError,
    RuntimeError,
    ValueError,
)


def write(path: str | os.PathLike[str], parts: Mapping[str, Any]) -> None:
    """The file appears whole or not at all. Its bytes depend only on what it holds.

    A part whose name has a slash is an array, or None to leave it out. Any other is a JSON value, and dots
    in its name say where it is nested.
    """
    document: dict[str, Any] = {"format": "penreg", "version": VERSION, "written_by": __version__}
    arrays = {name: values for name, values in parts.items() if "/" in name and values is not None}
    for key in (key for key in parts if "/" not in key):
        *outer, name = key.split(".")
        reduce(lambda within, each: within.setdefault(each, {}), outer, document)[name] = parts[key]
    target = _checked_path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {os.fspath(path)!r}: its folder does not exist.")
    if target.exists() and not target.is_file():
        raise ValueError(
            f"Cannot save to {os.fspath(path)!r}, which is not a plain file. Give a file's name."
        )
    text = json.dumps(document | {"arrays": list(arrays)}, allow_nan=False)
    draft = target.with_name(f".penreg-{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            with zipfile.ZipFile(file, "w") as archive:
                archive.writestr(zipfile.ZipInfo(DOCUMENT), text)
                for name, values in arrays.items():
                    with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                        portable = np.ascontiguousarray(values, DTYPES[values.dtype.kind])
                        np.save(member, portable, allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


class Archive:
    """A saved fit's contents. Every part is checked for its type and shape as it is taken."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        with _checked_path(path).open("rb") as file:
            self.name = repr(os.fspath(path))
            foreign = ValueError(f"{self.name} is not a fit saved by penreg's Results.save.")
            if not b"PK\x03\x04".startswith(file.read(4)):
                raise foreign
            with self._reading():
                members = zipfile.ZipFile(file)
                self.document: Any = (
                    json.loads(members.read(DOCUMENT)) if DOCUMENT in members.namelist() else None
                )
            if not isinstance(self.document, dict) or self.document.get("format") != "penreg":
                raise foreign
            if (version := self.value("version", int)) > VERSION:
                raise ValueError(
                    f"{self.name} has format version {version}, and penreg {__version__} reads up to "
                    f"version {VERSION}. Upgrade penreg."
                )
            self.require(version >= 1, "its version is not positive")
            self.version = version
            names = self.value("arrays", list)
            with self._reading():  # a member is read whole, so that its checksum is checked
                self.arrays = {
                    name: np.lib.format.read_array(BytesIO(members.read(f"{name}.npy")), allow_pickle=False)
                    for name in map(str, names)
                }

    def damaged(self, problem: str) -> ValueError:
        return ValueError(
            f"{self.name} is damaged or cut short: {problem}. Copy it again, or save the fit again."
        )

    def require(self, holds: Any, problem: str) -> None:
        if not holds:
            raise self.damaged(problem)

    def value(self, key: str, *kinds: type | None) -> Any:
        """The JSON value at a dotted key."""
        found: Any = self.document
        for part in key.split("."):
            self.require(isinstance(found, dict) and part in found, f"it has no {key}")
            found = found[part]
        self.require((None if found is None else type(found)) in kinds, f"{key} has the wrong type")
        return found

    def array(self, name: str, kind: str, *shape: int | None) -> np.ndarray:
        """None in `shape` is any length."""
        self.require(name in self.arrays, f"it has no {name}")
        found = self.arrays[name]
        fits = found.ndim == len(shape) and all(
            want in (None, has) for want, has in zip(shape, found.shape, strict=True)
        )
        self.require(fits and found.dtype == DTYPES[kind], f"{name} has the wrong type or shape")
        return found

    def optional(self, name: str, kind: str, *shape: int | None) -> np.ndarray | None:
        return self.array(name, kind, *shape) if name in self.arrays else None

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except _UNREADABLE as error:
            raise self.damaged(f"it cannot be read ({error})") from None


def _checked_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be a file's name, as a str or Path, not {type(path).__name__}.")
    return Path(path).expanduser()
