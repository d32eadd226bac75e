"""Times reading and exporting a CT of 400 slices: ``python -m Testing.benchmark.dicom_speed``."""

import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import SimpleITK as sitk

from cascadewarp import examples, register
from cascadewarp.export.study import export_dicom
from cascadewarp.files.reading import read_image
from Testing.engine.dicom_files import save, slices

SIZE = 512, 512, 400


def timed(title: str, work: Callable[[], object]) -> None:
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    print(f"{title}: {time.perf_counter() - wall:.2f} s, {time.process_time() - cpu:.2f} s of CPU", flush=True)


def main(folder: Path) -> None:
    series = []
    for study, image in enumerate(examples.phantom_pair(3), 1):
        spacing_mm = np.multiply(image.GetSpacing(), image.GetSize()) / SIZE
        stored = sitk.Resample(image + 1024, SIZE, outputSpacing=spacing_mm.tolist())
        files = slices(stored, study=study, RescaleSlope=1, RescaleIntercept=-1024)
        series.append(save(files, folder / f"study{study}"))
    fixed, moving = series
    for _ in range(2):
        timed("SimpleITK reads", lambda: sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(fixed))))
        timed("CascadeWarp reads", lambda: read_image(fixed))
    register(fixed, moving, quality="fast").save(folder / "result")
    timed("CascadeWarp exports", lambda: export_dicom(folder / "result", fixed, moving, folder / "export"))


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        main(Path(temporary))
