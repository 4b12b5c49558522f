"""The model file: a zip of one JSON document and NumPy arrays. docs/file-format.md defines it.

It is written without compression. One that was unpacked and zipped again opens too, with or without
its folder, if it was compressed by deflate and unpacks to at most `MOST_UNPACKED_BYTES`.

Until a save is complete, it goes to a hidden `.ppl-shrinkage-*.partial` beside its destination. If
the process is killed, the next save in that folder removes that file.

A user's own code is never saved. Of a fit by their own `Sampler`, the draws are saved, but not the
checks. Saving an earlier release's file again drops its rows, and the labels of unread columns.
"""

import io
import json
import math
import zipfile
from pathlib import Path, PurePosixPath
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
#: Of a file that was zipped again with compression. Otherwise its own size is the limit.
MOST_UNPACKED_BYTES = 2**30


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
                return _read_document(path, _Members(path, archive))
        except ModelFileError:
            raise
        except Exception as error:  # zipfile, json and NumPy each raise several kinds
            raise damaged(path, error) from error


def is_model_file(path: PathLike) -> bool:
    """Tell whether a file is a model of any release, without reading its arrays."""
    try:
        with zipfile.ZipFile(path) as archive:
            _Members(path, archive).document()
    except Exception:  # as in read_archive
        return False
    return True


def damaged(path: PathLike, cause: Exception) -> ModelFileError:
    return ModelFileError(
        f"{path} is truncated or damaged ({type(cause).__name__}: {cause}). "
        "Copy it again from its source, or fit and save the model again."
    )


def _foreign(path: PathLike) -> ModelFileError:
    return ModelFileError(
        f"{path} is not a ppl-shrinkage model file. "
        "Name a file written by save() or by `ppl-shrinkage fit`. If it is inside this one, "
        "unpack it."
    )


class _Members:
    """The files of a model's zip, which any tool may have unpacked and zipped again."""

    def __init__(self, path: PathLike, archive: zipfile.ZipFile) -> None:
        self._path, self._archive = path, archive
        self._infos = {PurePosixPath(i.filename.replace("\\", "/")): i for i in archive.infolist()}
        folders = [name.parent for name in self._infos if name.name == _DOCUMENT]
        if len(folders) != 1:
            raise _foreign(path)
        self._folder = folders[0]
        methods = {info.compress_type for info in archive.infolist()} - {zipfile.ZIP_STORED}
        # zipfile puts no bound on what it unpacks by any other method.
        if methods - {zipfile.ZIP_DEFLATED}:
            raise ModelFileError(
                f"{path} was zipped again by a method other than deflate. Unpack it, and zip it "
                "with deflate or with no compression."
            )
        self._bytes_left = MOST_UNPACKED_BYTES if methods else math.inf
        self.count(sum(info.file_size for info in archive.infolist()))

    def count(self, unpacked_bytes: int) -> None:
        self._bytes_left -= abs(unpacked_bytes)
        if self._bytes_left < 0:
            raise ModelFileError(
                f"{self._path} is compressed, and unpacks to more than the limit of "
                f"{MOST_UNPACKED_BYTES:,} bytes. If you trust it, zip it with no compression."
            )

    def read(self, name: str) -> bytes:
        info = self._infos[self._folder / name]
        with self._archive.open(info) as member:
            # With a size, no more is unpacked than the member declares.
            return member.read(info.file_size)

    def document(self) -> tuple[bytes, dict[str, Any]]:
        """Return the document's text, and its fields without their arrays."""
        header = json.loads(text := self.read(_DOCUMENT))
        if not isinstance(header, dict) or header.get("format") != FORMAT_NAME:
            raise _foreign(self._path)
        return text, header


def _read_document(path: PathLike, members: _Members) -> tuple[str, Any]:
    text, header = members.document()
    if header["version"] > FORMAT_VERSION:
        raise ModelFileError(
            f"{path} has format version {header['version']}, newer than this release can read "
            f"({FORMAT_VERSION}). Upgrade ppl-shrinkage to open it."
        )

    seen: set[PurePosixPath] = set()

    def fetch(node: dict[str, Any]) -> Any:
        if node.keys() == {_SPARSE}:
            members.count(math.prod(node[_SPARSE]["shape"]) * node[_SPARSE]["values"].itemsize)
            return _filled_in(**node[_SPARSE])
        if node.keys() != {_ARRAY}:
            return node
        if (name := PurePosixPath(node[_ARRAY])) in seen:
            raise ValueError(f"{node[_ARRAY]} is used twice")
        seen.add(name)
        return np.load(io.BytesIO(members.read(node[_ARRAY])), allow_pickle=False)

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
