"""Weight files: half-precision ``.npz`` without pickles, which describe their own architecture."""

import json
from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import torch
from torch import nn

from cascadewarp.errors import InputError
from cascadewarp.networks.cabn import CABN, CABNArchitecture
from cascadewarp.networks.layers import store_kernels_channels_last
from cascadewarp.networks.likeness import Likeness, LikenessArchitecture
from cascadewarp.networks.pcnet import PCNet, PCNetArchitecture
from cascadewarp.networks.segmenter import Segmenter, SegmenterArchitecture
from cascadewarp.networks.spots import SpotFinder, SpotFinderArchitecture
from cascadewarp.tensors.arrays import to_array, to_tensor

FORMAT_VERSION = 1
NETWORKS: dict[str, tuple[type[nn.Module], type]] = {
    "cabn": (CABN, CABNArchitecture),
    "likeness": (Likeness, LikenessArchitecture),
    "pcnet": (PCNet, PCNetArchitecture),
    "segmenter": (Segmenter, SegmenterArchitecture),
    "spots": (SpotFinder, SpotFinderArchitecture),
}


@dataclass(frozen=True, eq=False)
class Weights:
    task: str
    networks: dict[str, Any]  # by their names in NETWORKS

    @property
    def registration_network(self) -> Any:
        """CABN, PCNet or None."""
        return self.networks.get("cabn") or self.networks.get("pcnet")


def build_network(name: str, architecture: dict[str, Any]) -> Any:
    network_type, architecture_type = NETWORKS[name]
    values = {key: tuple(value) if isinstance(value, list) else value for key, value in architecture.items()}
    return network_type(architecture_type(**values))


def save_weights(weights: Weights, path: Path) -> None:
    architectures = {name: asdict(network.architecture) for name, network in weights.networks.items()}
    header = {"format_version": FORMAT_VERSION, "task": weights.task, "networks": architectures}
    arrays: dict[str, Any] = {
        f"{name}.{key}": to_array(tensor.half() if tensor.is_floating_point() else tensor)
        for name, network in weights.networks.items()
        for key, tensor in network.state_dict().items()
    }
    with path.open("wb") as file:
        np.savez_compressed(file, header=json.dumps(header), **arrays)


def shipped_weights(task_name: str) -> Path:
    return Path(__file__).parent.parent / "weights" / f"{task_name}.npz"


def load_weights(path: Path, task_name: str | None, device: torch.device) -> Weights:
    """The networks in `path`, ready to evaluate. They are cached and shared, so copy one before training it."""
    if not path.is_file():
        raise InputError(f"The weights file {path} does not exist; check its path.")
    weights = _load(path.resolve(), path.stat().st_mtime_ns, device)
    if task_name and weights.task != task_name:
        raise InputError(f"The weights in {path} are for {weights.task}, not {task_name}; pick others, or that task.")
    return weights


@lru_cache(maxsize=8)
def _load(path: Path, _modified_ns: int, device: torch.device) -> Weights:
    weights = _read(path)
    for network in weights.networks.values():
        if not all(tensor.isfinite().all() for tensor in network.state_dict().values()):
            raise InputError(f"The weights in {path} hold NaN or infinity; train again, with a lower learning rate.")
        store_kernels_channels_last(network)
        network.to(device).eval().requires_grad_(False)
    return weights


def _read(path: Path) -> Weights:
    try:
        with np.load(path, allow_pickle=False) as arrays:
            header = json.loads(arrays["header"].item())
            if header["format_version"] > FORMAT_VERSION:
                raise InputError(f"The weights in {path} come from a newer CascadeWarp; update this one.")
            networks = {name: build_network(name, architecture) for name, architecture in header["networks"].items()}
            for name, network in networks.items():
                network.load_state_dict({key: to_tensor(arrays[f"{name}.{key}"]) for key in network.state_dict()})
            return Weights(header["task"], networks)
    except InputError:
        raise
    except (BadZipFile, EOFError, KeyError, OSError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a CascadeWarp weights file; pick one made by `cascadewarp train`.") from error
