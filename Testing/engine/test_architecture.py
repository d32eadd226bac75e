"""The layout of the engine: imports point one way, and it can be extended as docs/method.md says."""

import ast
import re
from dataclasses import replace
from pathlib import Path

import SimpleITK as sitk
import torch
from measures import inner_points, known_warp, mean_distance, moved

import cascadewarp
from cascadewarp.anatomy.task import GENERAL
from cascadewarp.networks import layers
from cascadewarp.optimization.terms import Residuals, Slopes
from cascadewarp.recipes import catalog, stages
from cascadewarp.recipes.job import Criterion, Fit
from cascadewarp.tensors.correlation import weighted_mean

PACKAGE = Path(cascadewarp.__file__).parent
LAYERS = [
    {"errors", "progress", "tensors"},
    {"options", "hardware", "files", "examples"},
    {"networks"},
    {"anatomy"},
    {"optimization"},
    {"recipes"},
    {"results", "training"},
    {"correction", "export"},
    {"pipeline"},
    {"cohorts", "doctor"},
    {"cli", "worker"},
    {"__init__", "__main__"},
]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_point_one_way():
    level = {unit: number for number, units in enumerate(LAYERS) for unit in units}
    climbing = []
    for path in PACKAGE.rglob("*.py"):
        unit = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for top, other, *_ in (f"{name}.".split(".") for name in imports(path)):
            is_higher = top == "cascadewarp" and other != unit and level.get(other, -1) >= level[unit]
            if is_higher or top in ("slicer", "qt", "vtk", "CascadeWarpLib"):
                climbing.append(f"{path.relative_to(PACKAGE)} imports {top}.{other}")
    assert not climbing


def test_no_private_part_of_torch_is_used_without_a_guard():
    private = re.compile(r"\btorch(\.\w+)*\._[a-zA-Z]")
    assert not [path.name for path in PACKAGE.rglob("*.py") if private.search(path.read_text("utf-8"))]


def test_networks_run_on_a_torch_that_lacks_the_undocumented_parts(monkeypatch):
    convolution, volume = layers.convolution(3, 2, 4), torch.rand(1, 2, 8, 8, 8)
    expected = convolution(volume)
    monkeypatch.setattr(layers, "_HAS_ONEDNN", False)
    monkeypatch.delattr(torch.cpu, "_is_avx512_bf16_supported", raising=False)
    assert not layers._has_bfloat16.__wrapped__(torch.device("cpu"))
    assert torch.allclose(convolution(volume), expected, atol=1e-5)


class SquaredDifference:
    def __init__(self, pair, spacing_mm):
        self.fixed, self.moving = (scan.intensity.at_spacing(spacing_mm).values for scan in pair.scans)

    def agreement(self, warped, weight):
        return 1 - weighted_mean((self.fixed - warped).square(), weight)

    def residuals(self, warped, weight):
        return Residuals(self.fixed - warped, Slopes(warped), weight)


def register_trunk(job, situation):
    terms, pair = [SquaredDifference], job.masked(job.scans(GENERAL))
    starts = stages.align(job, pair, stages.Alignment(spacings_mm=(12,), terms=terms))
    level = stages.gaussian_level(terms, spacing_mm=6, control_spacing_mm=12, iterations=12, sigmas_cells=(1.5, 0.5))
    name, mapping = stages.choose_and_refine(job, pair, starts, [level])
    criterion = Criterion(pair=pair, spacing_mm=6, check_below=0.5, failed_below=0.2)
    return Fit(pair=pair, mapping=mapping, start=name, criteria=(criterion,), remarks=("By the new recipe.",))


def test_a_new_similarity_is_one_class_and_a_new_region_one_recipe(chests, monkeypatch):
    recipe = replace(catalog.RECIPES[-1], suits=lambda job, situation: situation.region == "chest", run=register_trunk)
    monkeypatch.setattr(catalog, "RECIPES", (recipe, *catalog.RECIPES))
    truth, points = known_warp(chests[1], 8), inner_points(chests[1], 0.6)
    result = cascadewarp.register(sitk.Resample(chests[1], truth, sitk.sitkLinear, -1000), chests[1])
    assert "By the new recipe." in result.report.warnings
    assert mean_distance(moved(result.transform, points), moved(truth, points)) < 3
