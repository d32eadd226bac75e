"""What a result was made with, so that someone else can repeat it."""

import hashlib
import platform
from datetime import UTC, datetime
from typing import Any

import numpy as np
import SimpleITK as sitk
import torch

from cascadewarp.networks.weights import Weights, shipped_weights
from cascadewarp.options import Options


def provenance(options: Options, weights: Weights) -> dict[str, Any]:
    versions = {"python": platform.python_version(), "torch": str(torch.__version__), "numpy": np.__version__}
    file = options.weights or shipped_weights(weights.task)
    return {
        "quality": options.quality,
        "affine_only": options.affine_only,
        "smoothness": options.smoothness,
        "weights": options.weights.name if options.weights else "shipped",
        "weights_sha256": hashlib.sha256(file.read_bytes()).hexdigest() if weights.networks else None,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": versions | {"SimpleITK": sitk.__version__},
    }
