"""What a result was made with, so that someone else can repeat it."""

import hashlib
import platform
from datetime import UTC, datetime
from typing import Any

import numpy as np
import SimpleITK as sitk
import torch

from cascadewarp.networks.weights import shipped_weights
from cascadewarp.options import Options


def provenance(options: Options, task_name: str) -> dict[str, Any]:
    versions = {"python": platform.python_version(), "torch": str(torch.__version__), "numpy": np.__version__}
    return {
        "quality": options.quality,
        "affine_only": options.affine_only,
        "smoothness": options.smoothness,
        "weights": options.weights.name if options.weights else "shipped",
        "weights_sha256": hashlib.sha256((options.weights or shipped_weights(task_name)).read_bytes()).hexdigest(),
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": versions | {"SimpleITK": sitk.__version__},
    }
