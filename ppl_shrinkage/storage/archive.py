"""The model file: a zip of one JSON document and NumPy arrays. docs/file-format.md defines it."""

import io
import json
import math
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from ppl_shrinkage.storage import format1, format2
from ppl_shrinkage.support.files import PathLike, atomic_writer

FORMAT_NAME = "ppl-shrinkage"
FORMAT_VERSION = 3
#: From each older version to the next.
_UPGRADES = [format1.upgrade, format2.upgrade]
_DOCUMENT = "model.json"
_ARRAY, _SPARSE = "$array", "$sparse"
_SMALLEST_SPARSE_ARRAY = 256


class ModelFileError(ValueError):
    """A file is not a model that this release can open."""


def write_archive(path: PathLike, kind: str, content: Any) -> None:
    """Save `content`: JSON values, with arrays anywhere among them."""
    arrays: dict[str, np.ndarray] = {}

    def set_aside(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        array = np.asarray(value)
        if array.dtype.kind == "f" and array.ndim > 1 and array.size >= _SMALLEST_SPARSE_ARRAY:
            # A value that fills most of an array is its median.
            fill = np.sort(array, axis=None)[array.size // 2]
            differs = array != fill
            if differs.mean() < 0.5:
                parts = {"mask": np.packbits(differs), "values": array[differs]}
                return {_SPARSE: {"shape": array.shape, "fill": fill, **parts}}
        name = f"arrays/{len(arrays)}.npy"
        arrays[name] = array
        return {_ARRAY: name}

    header = {"format": FORMAT_NAME, "version": FORMAT_VERSION, "kind": kind}
    document = json.dumps({**header, "content": content}, default=set_aside)
    with atomic_writer(path) as file, zipfile.ZipFile(file, "w") as archive:
        # A bare ZipInfo has a fixed date, so equal models give equal files.
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), document)
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def read_archive(path: PathLike) -> tuple[str, Any]:
    """The kind and the content that `write_archive` was given, in the present format."""
    with Path(path).open("rb") as file:
        if file.read(2) != b"PK":
            raise _foreign(path)
        try:
            with zipfile.ZipFile(file) as archive:
                return _read_document(path, archive)
        except ModelFileError:
            raise
        except Exception as error:  # zipfile, json and NumPy each raise several kinds
            raise damaged(path, error) from error


def damaged(path: PathLike, cause: Exception) -> ModelFileError:
    return ModelFileError(
        f"{path} is truncated or damaged ({type(cause).__name__}: {cause}). "
        "Copy it again from its source, or fit and save the model again."
    )


def _foreign(path: PathLike) -> ModelFileError:
    return ModelFileError(
        f"{path} is not a ppl-shrinkage model file. "
        "Name a file written by save() or by `ppl-shrinkage fit`."
    )


def _read_document(path: PathLike, archive: zipfile.ZipFile) -> tuple[str, Any]:
    if _DOCUMENT not in archive.namelist():
        raise _foreign(path)
    text = _read_member(archive, _DOCUMENT)
    header = json.loads(text)
    if not isinstance(header, dict) or header.get("format") != FORMAT_NAME:
        raise _foreign(path)
    if header["version"] > FORMAT_VERSION:
        raise ModelFileError(
            f"{path} has format version {header['version']}, newer than this release can read "
            f"({FORMAT_VERSION}). Upgrade ppl-shrinkage to open it."
        )

    seen: set[str] = set()

    def fetch(node: dict[str, Any]) -> Any:
        if node.keys() == {_SPARSE}:
            return _filled_in(**node[_SPARSE])
        if node.keys() != {_ARRAY}:
            return node
        if node[_ARRAY] in seen:
            raise ValueError(f"{node[_ARRAY]} is used twice")
        seen.add(node[_ARRAY])
        return np.load(io.BytesIO(_read_member(archive, node[_ARRAY])), allow_pickle=False)

    content = json.loads(text, object_hook=fetch)["content"]
    for upgrade in _UPGRADES[range(1, FORMAT_VERSION + 1).index(header["version"]) :]:
        content = upgrade(header["kind"], content)
    return header["kind"], content


def _filled_in(shape: list[int], fill: float, mask: np.ndarray, values: np.ndarray) -> np.ndarray:
    # The mask has a bit for each entry, so a small file cannot claim a huge array.
    differs = np.unpackbits(mask)[: math.prod(shape)].reshape(shape).astype(bool)
    array = np.full(shape, fill, values.dtype)
    array[differs] = values
    return array


def _read_member(archive: zipfile.ZipFile, name: str) -> bytes:
    # Without compression, what is read can be no larger than the file.
    if archive.getinfo(name).compress_type != zipfile.ZIP_STORED:
        raise ValueError(f"{name} is compressed")
    return archive.read(name)
