"""The child process that times one method on one table. Peak memory comes from Linux's /proc."""

import json
import re
import sys
import time
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import SimpleITK as sitk

import cascadewarp
from cascadewarp.files.reading import read_image
from cascadewarp.files.tables import PAIR_COLUMNS, read_file_table
from cascadewarp.hardware.runtime import tune_runtime
from Testing.benchmark.peers import PEERS, Conversion

VARIANTS = {"fast": "fast", "standard": "standard", "best": "best", "refinement-alone": "standard"}  # and the quality
_WARM_UP_SIDE = {2: 128, 3: 32}


def read_pair(row: dict[str, Path]) -> list[sitk.Image]:
    return [read_image(row[side], f"{side} image") for side in PAIR_COLUMNS]


def time_method(method: str, task: str, rows: list[dict[str, Path]], folder: Path, scratch: Path) -> None:
    weights = _weights_without_network(task, scratch) if method == "refinement-alone" else None

    def run(fixed: sitk.Image, moving: sitk.Image) -> tuple[dict[str, Any], Conversion]:
        if method in VARIANTS:
            options: dict[str, Any] = {"task": task, "quality": VARIANTS[method], "weights": weights}
            result = cascadewarp.register(fixed, moving, **options)
            return {name: result.report[name] for name in ("seconds", "verdict", "situation")}, lambda: result.transform
        fixed, moving = sitk.Cast(fixed, sitk.sitkFloat32), sitk.Cast(moving, sitk.sitkFloat32)
        began = time.perf_counter()
        convert = PEERS[method](fixed, moving, task, scratch)
        return {"seconds": round(time.perf_counter() - began, 4)}, convert

    if method == "elastix":  # takes as long on a small pair as on a large one, so only load its lazy modules
        import_module("itk").ElastixRegistrationMethod.keys()
    else:
        run(*map(_shrunk, read_pair(rows[0])))  # pays for imports, weights and a GPU's start
    for number, row in enumerate(rows, 1):
        pair = read_pair(row)
        Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
        report, convert = run(*pair)
        report |= {"peak_mib": _peak_mib(), **_gpu_use()}
        (output := folder / f"{number:04d}").mkdir(parents=True)
        sitk.WriteTransform(convert(), str(output / "transform.h5"))
        (output / "report.json").write_text(json.dumps(report))
        del convert  # or its images would count towards the next pair's peak


def _weights_without_network(task: str, scratch: Path) -> Path:
    import torch

    from cascadewarp.networks.weights import Weights, load_weights, save_weights, shipped_weights

    networks = load_weights(shipped_weights(task), None, torch.device("cpu")).networks
    others = {name: network for name, network in networks.items() if name not in ("cabn", "pcnet")}
    path = scratch / "others.npz"
    save_weights(Weights(task, others), path)
    return path


def _shrunk(image: sitk.Image) -> sitk.Image:
    return sitk.BinShrink(image, [max(1, side // _WARM_UP_SIDE[image.GetDimension()]) for side in image.GetSize()])


def _peak_mib() -> int:
    (kib,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kib) // 1024


def _gpu_use() -> dict[str, Any]:
    """The GPU and PyTorch's peak on it since the last call, if the method used one."""
    torch = sys.modules.get("torch")
    if not (torch and torch.cuda.is_initialized()):
        return {}
    peak_mib = torch.cuda.max_memory_allocated() // 2**20
    torch.cuda.reset_peak_memory_stats()
    return {"gpu": torch.cuda.get_device_name(), "peak_gpu_mib": peak_mib}


if __name__ == "__main__":
    method, task, table, count, folder = sys.argv[1:]
    if method in VARIANTS:
        tune_runtime()  # as in the command and in Slicer
    with TemporaryDirectory() as scratch:
        time_method(method, task, read_file_table(Path(table))[: int(count)], Path(folder), Path(scratch))
