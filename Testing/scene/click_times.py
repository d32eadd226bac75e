"""Times a first and a second click on Register, without the drawing, on Slicer's own libraries. Linux only.

    python Testing/scene/click_times.py FIXED MOVING 512x512x400 [X,Y,Z]

With the LPS coordinates of a lesion in FIXED, it also times a click on that.
With PYTHONPATH set to the checkout of another version, it times that one.
"""

import inspect
import os
import sys
import time
from pathlib import Path

import numpy as np
import SimpleITK as sitk

sys.path.append(str(Path(__file__).parents[2]))
from scenes import addImage, newScene

from CascadeWarpLib.jobs.client import Worker
from CascadeWarpLib.jobs.registration import startRegistration


def resampled(path, size):
    image = sitk.ReadImage(path)
    scale = np.divide(image.GetSize(), size)
    origin = image.TransformContinuousIndexToPhysicalPoint((scale - 1) / 2)
    grid = origin, (scale * image.GetSpacing()).tolist(), image.GetDirection()
    return sitk.Resample(image, size, sitk.Transform(), sitk.sitkLinear, *grid, useNearestNeighborExtrapolator=True)


def clocks(worker):
    """Wall seconds, and CPU seconds of both processes."""
    ticks = Path(f"/proc/{worker.processId}/stat").read_text().rpartition(")")[2].split()[11:13]
    return np.array([time.perf_counter(), time.process_time() + sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")])


def main(fixed, moving, size, lesionLps=None):
    scene, worker = newScene(), Worker()
    worker.warmUp()
    pair = [addImage(scene, resampled(path, list(map(int, size.split("x")))), "scan") for path in (fixed, moving)]
    while not worker.ready:
        time.sleep(0.1)
    asPanel = {"fullJacobian": False} if "fullJacobian" in inspect.signature(startRegistration).parameters else {}
    for click in ("first", "second"):
        began, shown = clocks(worker), None
        job = startRegistration(worker, *pair, **asPanel)
        while job.poll(0.025) is None:
            if shown is None and getattr(job, "interim", None):
                shown = clocks(worker)
        done = clocks(worker)
        times = np.array([done if shown is None else shown, done]) - began
        print(click, "click: overlay {:.1f} s ({:.1f} s of CPU), all images {:.1f} s ({:.1f})".format(*times.ravel()))
    if lesionLps:
        from CascadeWarpLib.jobs.followup import FollowUp  # which the first release lacks

        began, point = clocks(worker), np.array(lesionLps.split(","), float) * (-1, -1, 1)
        sentence = FollowUp(worker, pair[0]).atPoint(pair[0], point).wait().sentence
        print("lesion: {:.1f} s ({:.1f} s of CPU).".format(*clocks(worker) - began), sentence)
    worker.stop()


if __name__ == "__main__":
    main(*sys.argv[1:])
