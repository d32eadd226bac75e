"""Running a registration network on a pair of scans."""

import torch
from torch import Tensor

from cascadewarp.anatomy.scan import Scan, ScanPair
from cascadewarp.networks.cabn import CABN
from cascadewarp.networks.pcnet import PCNet
from cascadewarp.options import Options
from cascadewarp.tasks import Task
from cascadewarp.tensors.fields import inside, sample
from cascadewarp.tensors.filters import resize
from cascadewarp.tensors.mapping import Mapping
from cascadewarp.tensors.overlap import encode_organs


def predict(network: CABN | PCNet, pair: ScanPair, task: Task, start: Tensor, options: Options) -> list[Mapping]:
    """The mapping after each stage of `network`, which sees the moving scan through the affine `start`.

    A start for the refinement need only be rough.
    """
    shape = pair.fixed.intensity.shape_at(task.network_spacing_mm, network.size_multiple)
    if max(shape) == network.size_multiple:  # one voxel at the coarsest level could not be normalized
        shape = tuple(2 * size for size in shape)
    fixed = _channels(pair.fixed, shape)
    moving = _channels(pair.moving, pair.moving.intensity.shape_at(task.network_spacing_mm))
    points = Mapping(start).points(shape)
    moving = sample(moving, points)
    if task.partial_views:  # where there is nothing to match, nothing should pull
        moving = fixed.lerp(moving, inside(points))
    stages = network(fixed, moving, fixed.new_tensor([options.smoothness]), roughly=options.quality != "fast")
    return [Mapping(start @ stage.affine, stage.displacement) for stage in stages]


def _channels(scan: Scan, shape: tuple[int, ...]) -> Tensor:
    organs = [resize(encode_organs(scan.anatomy.values), shape)] if scan.anatomy else []
    return torch.cat([scan.intensity.resized(shape).values, *organs], 1)
