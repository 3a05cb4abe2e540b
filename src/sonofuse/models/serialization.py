"""One model in one safetensors file: arrays and a JSON description, and nothing that can run."""

import hashlib
import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save

from sonofuse.io.outputs import staged_file
from sonofuse.io.reading import FilePath

MAX_MODEL_BYTES = 2**28


class Contents(NamedTuple):
    format_version: int
    """Says which kind of model the rest describes."""
    description: dict[str, Any]
    arrays: dict[str, np.ndarray]

    def digest(self) -> str:
        digest = hashlib.sha256(json.dumps(self.description).encode())
        for name, array in sorted(self.arrays.items()):
            digest.update(f"{name}{array.dtype}{array.shape}".encode() + array.tobytes())
        return digest.hexdigest()


def write_contents(contents: Contents, path: FilePath, *inputs: object) -> None:
    header = {
        "format_version": contents.format_version,
        "sha256": contents.digest(),
        "model": contents.description,
    }
    with staged_file(path, *inputs) as staged:
        staged.write_bytes(save(contents.arrays, {"sonofuse": json.dumps(header)}))


def read_contents(path: Path) -> tuple[Contents, str | None]:
    """The contents, and the checksum that the file states for them."""
    with safe_open(path, "numpy") as file:
        header = json.loads((file.metadata() or {})["sonofuse"])
        arrays = {name: np.array(file.get_tensor(name)) for name in file.keys()}  # noqa: SIM118
    return Contents(header["format_version"], header.get("model"), arrays), header.get("sha256")
