"""Fashion-MNIST, from a folder of its four IDX files."""

import gzip
import math
from pathlib import Path

import numpy as np

_UNSIGNED_BYTES = b"\0\0\x08"


def load_fashion(folder: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Load the standardised training images and their labels, and then the test ones."""
    (x, y), (x_test, y_test) = (_read_part(folder, part) for part in ("train", "t10k"))
    centre = x.mean(axis=0)
    unit = (x - centre).std()
    return (x - centre) / unit, y, (x_test - centre) / unit, y_test


def _read_part(folder: Path, part: str) -> tuple[np.ndarray, np.ndarray]:
    images, labels = (
        read_idx(folder / f"{part}-{kind}-ubyte") for kind in ("images-idx3", "labels-idx1")
    )
    if labels.shape != images.shape[:1] or labels.max(initial=0) > 9 or len(labels) == 0:
        raise ValueError(f"The {part} files in {folder} need one label from 0 to 9 for each image.")
    return images.astype(np.float32), labels.astype(np.int32)


def read_idx(path: Path) -> np.ndarray:
    """Read an IDX file of bytes, or its gzipped copy if only that exists."""
    packed = path.with_name(f"{path.name}.gz")
    if not (path.is_file() or packed.is_file()):
        raise FileNotFoundError(
            f"{path.parent} holds no {path.name} or {packed.name}. Name the folder of the four "
            "Fashion-MNIST files, such as that of Debian's dataset-fashion-mnist."
        )
    try:
        content = path.read_bytes() if path.is_file() else gzip.decompress(packed.read_bytes())
        shape = np.frombuffer(content, ">u4", content[3], 4).tolist()
        values = np.frombuffer(content, np.uint8, offset=4 + 4 * len(shape))
        if not content.startswith(_UNSIGNED_BYTES) or values.size != math.prod(shape):
            raise ValueError("its header does not match its length")
    except (EOFError, IndexError, OSError, ValueError) as error:
        raise ValueError(f"{path} is no whole IDX file of bytes ({error}).") from error
    return values.reshape(shape)
