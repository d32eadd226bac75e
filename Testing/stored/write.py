"""Has a release write what users store, from generated images: the tests then open it with today's code.

Run it in an empty folder, on the scene tests' Python plus Typer, with that release and its Testing/scene on
PYTHONPATH. It writes ``<version>.tar.xz`` beside itself. An archive is never written again once it is committed.
"""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scenes import addImage, addVolume, newScene, voxels

import cascadewarp
from cascadewarp.examples import phantom_pair
from CascadeWarpLib.jobs.analysis import Analysis
from CascadeWarpLib.jobs.client import Worker
from CascadeWarpLib.jobs.registration import startRegistration

TRAINING = """
task = "general"
network = "pcnet"
start_from = "nothing"
from_scratch = true
steps = 6
batch_size = 1
spacing_mm = 12
patch = [32, 32, 32]
validation_share = 0
[architecture]
widths = [8, 8]
dfi_width = 2
full_resolution = false
"""


def command(line: str) -> None:
    subprocess.run([sys.executable, "-m", "cascadewarp", *line.split()], check=True)


def write_inputs(name: str, dimension: int, shrink: int) -> list[sitk.Image]:
    images = [sitk.BinShrink(image, [shrink] * dimension) for image in phantom_pair(dimension)]
    for side, image in zip(("fixed", "moving"), images):
        sitk.WriteImage(image, f"{name}_{side}.nrrd", useCompression=True)
        dark = (image > -950) * (image < -500) if dimension == 3 else (image > 150) * (image < 550)
        sitk.WriteImage(dark, f"{name}_{side}_labels.nrrd", useCompression=True)
    indices = np.random.default_rng(0).uniform(0.3, 0.7, (6, dimension)) * images[1].GetSize()
    points_mm = [images[1].TransformContinuousIndexToPhysicalPoint(index) for index in indices.tolist()]
    np.savetxt(f"{name}_points.csv", points_mm, "%.3f", ",", header=",".join("xyz"[:dimension]), comments="")
    return images


def write_result(name: str) -> None:
    """The result folder, and what the release itself makes of it."""
    labels = f"--fixed-labels {name}_fixed_labels.nrrd --moving-labels {name}_moving_labels.nrrd"
    command(f"register {name}_fixed.nrrd {name}_moving.nrrd -o {name} {labels}")
    command(f"apply {name} {name}_points.csv -o {name}_points_carried.csv")
    command(f"apply {name} {name}_moving_labels.nrrd -o {name}_labels_carried.nrrd")


def write_scene(pairs: dict[str, list[sitk.Image]]) -> None:
    scene, worker = newScene(), Worker()
    for name, images in pairs.items():
        fixed, moving = (addImage(scene, image, f"{name} {side}") for image, side in zip(images, ("fixed", "moving")))
        analysis = Analysis(worker, startRegistration(worker, fixed, moving).wait())
        values = sitk.GetArrayFromImage(sitk.ReadImage(f"{name}_moving_labels.nrrd")).reshape(voxels(moving).shape)
        labels = addVolume(scene, values, name=f"{name} labels", className="vtkMRMLLabelMapVolumeNode")
        labels.CopyOrientation(moving)
        analysis.carry(labels).wait().SetName(f"{name} labels carried")
        analysis.volumeChange(labels, on="moving").wait()
        analysis.quality().wait()
    worker.stop()
    Path("scene").mkdir()
    assert scene.SaveSceneToSlicerDataBundleDirectory(str(Path("scene").resolve()))


if __name__ == "__main__":
    pairs = {"film": write_inputs("film", 2, 5), "ct": write_inputs("ct", 3, 4)}
    for name in pairs:
        write_result(name)
    Path("films.csv").write_text("fixed,moving\nfilm_fixed.nrrd,film_moving.nrrd\nfilm_moving.nrrd,film_fixed.nrrd\n")
    command("batch films.csv -o batch --quality fast")

    Path("cts.csv").write_text("fixed,moving\nct_fixed.nrrd,ct_moving.nrrd\n")
    Path("training.toml").write_text(TRAINING)
    command("train cts.csv --config training.toml -o run")
    write_scene(pairs)
    print(shutil.make_archive(str(Path(__file__).with_name(cascadewarp.__version__)), "xztar"))
