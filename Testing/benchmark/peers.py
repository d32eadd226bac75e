"""The other programs. Each sees two float images and the task's name, never labels or landmarks.

Beside CascadeWarp's tasks they know "one-patient", which is rigid and then deformable, and "rigid".

Each returns a function that converts its result to an ITK transform, which is left out of its time. They import
their library when called, so that a process holds only the one that it measures.
"""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

Conversion = Callable[[], sitk.Transform]


def greedy(fixed: sitk.Image, moving: sitk.Image, task: str, scratch: Path) -> Conversion:
    """Linear, then greedy diffeomorphic. Weighted NCC does better than NMI even from CT to MR."""
    import picsl_greedy

    if fixed.GetDimension() == 2:
        tool, window, linear_steps, steps = picsl_greedy.Greedy2D(), "4x4", "100x50x0x0", "100x100x50x10"
    else:
        tool, window, linear_steps, steps = picsl_greedy.Greedy3D(), "2x2x2", "100x30x0", "100x50x10"
    if min(fixed.GetSize()) < 16:  # too thin for a pyramid, each level of which needs four slices
        linear_steps, steps = "30", "150"
    freedom = 6 if task in ("abdomen-ct-mr", "one-patient", "rigid") else 12
    smoothing = {"chest-xray": "-s 6vox 1vox", "abdomen-ct-mr": "-s 6mm 2mm", "one-patient": "-s 4mm 1mm"}.get(task, "")
    pair, log = f"-i fixed moving -m {'NMI' if task == 'rigid' else f'WNCC {window}'}", io.StringIO()
    linear = f"{pair} -a -dof {freedom} -ia-image-centers -n {linear_steps} -o linear"
    tool.execute(linear, fixed=fixed, moving=moving, linear=None, out=log)
    deform = f"{pair} -it linear -n {0 if task == 'rigid' else steps} {smoothing} -o warp"
    if task != "rigid":
        tool.execute(deform, warp=None, out=log)

    def convert() -> sitk.Transform:
        if task == "rigid":  # an empty field, only so that greedy composes its own conventions
            tool.execute(deform, warp=None, out=log)
        tool.execute("-rf fixed -r warp linear -rc composed", composed=None, out=log)
        return _field_transform(tool["composed"])

    return convert


def elastix(fixed: sitk.Image, moving: sitk.Image, task: str, scratch: Path) -> Conversion:
    """The default linear and B-spline parameter maps, with a final grid that suits the anatomy."""
    import itk

    def to_itk(image: sitk.Image) -> Any:
        copy = itk.image_from_array(sitk.GetArrayFromImage(image))
        copy.SetOrigin(image.GetOrigin())
        copy.SetSpacing(image.GetSpacing())
        copy.SetDirection(_direction(image))
        return copy

    grid_mm = {"chest-xray": 32 * fixed.GetSpacing()[0], "brain-mr": 6.0, "abdomen-ct-mr": 24.0}.get(task, 12.0)
    stages = itk.ParameterObject.New()
    stages.AddParameterMap(stages.GetDefaultParameterMap("rigid" if task in ("one-patient", "rigid") else "affine"))
    if task != "rigid":
        stages.AddParameterMap(stages.GetDefaultParameterMap("bspline", 4, grid_mm))
    stages.SetParameter(0, "AutomaticTransformInitialization", "true")
    reference = to_itk(fixed)
    _, found = itk.elastix_registration_method(reference, to_itk(moving), parameter_object=stages, log_to_console=False)

    def convert() -> sitk.Transform:
        field = itk.transformix_deformation_field(reference, found, output_directory=str(scratch))
        return _transform_on(fixed, itk.array_from_image(field))

    return convert


def ants(fixed: sitk.Image, moving: sitk.Image, task: str, scratch: Path) -> Conversion:
    """Affine, then SyN: by mutual information from CT to MR, and otherwise by cross-correlation."""
    from ants import from_numpy, registration

    pair = [
        from_numpy(sitk.GetArrayFromImage(image).T, image.GetOrigin(), image.GetSpacing(), _direction(image))
        for image in (fixed, moving)
    ]
    settings: dict[str, Any] = {"reg_iterations": (100, 70, 50, 10) if task == "chest-xray" else (60, 30, 0)}
    if task != "abdomen-ct-mr":
        settings |= {"syn_metric": "CC", "syn_sampling": 2}
    warp, affine = registration(*pair, "SyN", outprefix=f"{scratch}/", **settings)["fwdtransforms"]
    return lambda: sitk.CompositeTransform([sitk.ReadTransform(affine), _field_transform(sitk.ReadImage(warp))])


def convexadam(fixed: sitk.Image, moving: sitk.Image, task: str, scratch: Path) -> Conversion:
    """Its defaults, which are for volumes only."""
    import torch
    from convexAdam.convex_adam_MIND import convex_adam_pt

    start, centered = _centered(fixed, moving)
    zyx_voxels = convex_adam_pt(*(torch.from_numpy(sitk.GetArrayFromImage(image)) for image in (fixed, centered)))
    return lambda: _after_voxel_field(start, fixed, zyx_voxels[..., ::-1])


def fireants(fixed: sitk.Image, moving: sitk.Image, task: str, scratch: Path) -> Conversion:
    """Affine, then greedy, without its optional compiled kernels."""
    import torch
    from fireants.io.image import BatchedImages, Image
    from fireants.registration.affine import AffineRegistration
    from fireants.registration.greedy import GreedyRegistration

    start, centered = _centered(fixed, moving)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    pair = [BatchedImages([Image(sitk.RescaleIntensity(image, 0, 1), device=device)]) for image in (fixed, centered)]
    steps = {8: 200, 4: 200, 2: 100, 1: 25} if task == "chest-xray" else {4: 200, 2: 100, 1: 25}  # by scale
    settings = {"loss_type": "mi" if task == "abdomen-ct-mr" else "cc", "cc_kernel_size": 5, "progress_bar": False}
    linear = AffineRegistration(list(steps)[:2], [200, 100], *pair, optimizer_lr=3e-3, **settings)
    linear.optimize()
    affine = linear.get_affine_matrix().detach()
    deformable = GreedyRegistration(list(steps), list(steps.values()), *pair, init_affine=affine, **settings)
    deformable.optimize()
    if device == "cuda":
        torch.cuda.synchronize()

    def convert() -> sitk.Transform:
        ends = deformable.get_warped_coordinates(*pair)[0].detach().cpu().numpy()  # -1 and 1 are the outer centers
        starts = np.moveaxis(np.indices(ends.shape[:-1]), 0, -1)[..., ::-1]
        return _after_voxel_field(start, fixed, (ends + 1) * np.subtract(fixed.GetSize(), 1) / 2 - starts)

    return convert


PEERS = {peer.__name__: peer for peer in (greedy, elastix, ants, convexadam, fireants)}


def applies(method: str, task: str, dimension: int) -> bool:
    if task == "rigid" and method in PEERS:
        return method in ("greedy", "elastix")
    return method != "convexadam" or dimension == 3


def _direction(image: sitk.Image) -> np.ndarray:
    return np.reshape(image.GetDirection(), (image.GetDimension(), -1))


def _centered(fixed: sitk.Image, moving: sitk.Image) -> tuple[sitk.Transform, sitk.Image]:
    """For programs that need both images on one grid: the shift between the centers, and `moving` under it."""
    by_geometry = sitk.CenteredTransformInitializerFilter.GEOMETRY
    shift = sitk.CenteredTransformInitializer(fixed, moving, sitk.AffineTransform(fixed.GetDimension()), by_geometry)
    darkest = float(sitk.GetArrayViewFromImage(moving).min())
    return shift, sitk.Resample(moving, fixed, shift, sitk.sitkLinear, darkest)


def _field_transform(field_mm: sitk.Image) -> sitk.Transform:
    return sitk.DisplacementFieldTransform(sitk.Cast(field_mm, sitk.sitkVectorFloat64))


def _transform_on(grid: sitk.Image, vectors_mm: np.ndarray) -> sitk.Transform:
    field_mm = sitk.GetImageFromArray(vectors_mm, isVector=True)
    field_mm.CopyInformation(grid)
    return _field_transform(field_mm)


def _after_voxel_field(last: sitk.Transform, grid: sitk.Image, xyz_voxels: np.ndarray) -> sitk.Transform:
    vectors_mm = (xyz_voxels * grid.GetSpacing()) @ _direction(grid).T
    return sitk.CompositeTransform([last, _transform_on(grid, vectors_mm)])
