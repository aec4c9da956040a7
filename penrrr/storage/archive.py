"""The file itself: a zip of `model.json` and the arrays that it refers to."""

import json
import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np

from penrrr.errors import InputError
from penrrr.record import FitRecord
from penrrr.storage import codec
from penrrr.storage.document import from_document, to_document
from penrrr.storage.fields import Stored
from penrrr.storage.sandbox import Sandbox
from penrrr.storage.schema import FORMAT, VERSION

_DOCUMENT = "model.json"

#: What reading a damaged file can raise.
_DAMAGE = (
    # From the zip
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    OSError,
    RuntimeError,
    # From an array's header
    SyntaxError,
    TokenError,
    # From a document with the wrong content
    ArithmeticError,
    AttributeError,
    LookupError,
    MemoryError,
    TypeError,
    ValueError,
)


def write(path: str | os.PathLike[str], record: FitRecord) -> None:
    """Write beside `path` and then rename, so that a failure leaves an older file whole."""
    text, arrays = codec.to_json(to_document(record))
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise InputError(f"Cannot save to {path}: the folder {target.parent} does not exist.")
    if target.exists() and not target.is_file():
        raise InputError(f"Cannot save to {path}: it is not a regular file. Give a file's name.")
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".penrrr-") as folder:
        draft = Path(folder, "draft")
        with draft.open("wb") as file:
            _write_zip(file, text, arrays)
            file.flush()
            os.fsync(file.fileno())
        if target.is_file():
            shutil.copymode(target, draft)
        os.replace(draft, target)


def _write_zip(file: IO[bytes], text: str, arrays: dict[str, np.ndarray]) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(_DOCUMENT, text, zipfile.ZIP_DEFLATED)
        for name, array in arrays.items():
            with archive.open(name, "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def read(path: str | os.PathLike[str], env: Mapping[str, Any], trusted: bool) -> FitRecord:
    """The record in a file. `env` has the user's own functions and modules, for its formula."""
    with Path(path).expanduser().open("rb") as file:
        try:
            document = _read_zip(file, path)
            return from_document(document, Sandbox(env, trusted))
        except InputError:
            raise
        except _DAMAGE as error:
            raise InputError(f"{path} is damaged, or is not a penrrr file ({error}).") from error


def _read_zip(file: IO[bytes], path: str | os.PathLike[str]) -> Stored:
    """The document, with its arrays in place."""
    with zipfile.ZipFile(file) as archive:
        text = archive.read(_DOCUMENT)
        # The version is checked before any value is decoded: a newer file may have new kinds.
        _check_header(json.loads(text), path)
        corrupt_member = archive.testzip()
        if corrupt_member is not None:
            raise ValueError(f"bad checksum in {corrupt_member}")
        return codec.from_json(text, partial(_read_array, archive))


def _check_header(document: Stored, path: str | os.PathLike[str]) -> None:
    if document["format"] != FORMAT:
        raise ValueError(f"its format is {document['format']!r}")
    version = document["version"]
    if version > VERSION:
        raise InputError(
            f"{path} has format version {version}, but this penrrr reads up to {VERSION}. "
            "Upgrade penrrr."
        )


def _read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(name) as member:
        return np.lib.format.read_array(member, allow_pickle=False)
