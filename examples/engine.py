"""How the examples reach a network: each takes a `Loader`, so the same job can run on another engine."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
# From inputs by name, and the names of the outputs to compute, to those outputs by name.
Run = Callable[[Mapping[str, Array], Sequence[str] | None], dict[str, Array]]
Loader = Callable[[Path], Run]


def load_with_dnn(model: Path) -> Run:
    import dnn  # Only here, so that a job on another engine pays neither its time nor its memory.

    return dnn.readNet(model).run


def model_file(model: str, name: str) -> Path:
    """One file of a model, which is a folder or else the name of a repository on Hugging Face."""
    if Path(model).is_dir():
        return Path(model, name)
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(model, name))
