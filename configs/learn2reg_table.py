"""Writes pairs.csv in the folder of Learn2Reg's lung task, with its keypoints in LPS millimeters.

The other tasks have `labelsTr` in place of `masksTr`, and no keypoints.
"""

from pathlib import Path

import numpy as np
import SimpleITK as sitk

Path("lps").mkdir(exist_ok=True)
lines = ["fixed,moving,fixed_labels,moving_labels,fixed_landmarks,moving_landmarks"]
for path in sorted(Path("imagesTr").glob("*_0000.nii.gz")):
    names = [path.name.replace("0000.nii.gz", number) for number in ("0000", "0001")]
    for name in names:
        image = sitk.ReadImage(f"imagesTr/{name}.nii.gz")
        indices = np.loadtxt(f"keypointsTr/{name}.csv", delimiter=",")
        points = [image.TransformContinuousIndexToPhysicalPoint(index) for index in indices]
        np.savetxt(f"lps/{name}.csv", points, delimiter=",", header="x,y,z", comments="")
    patterns = "imagesTr/{}.nii.gz", "masksTr/{}.nii.gz", "lps/{}.csv"
    lines.append(",".join(pattern.format(name) for pattern in patterns for name in names))
Path("pairs.csv").write_text("\n".join(lines))
