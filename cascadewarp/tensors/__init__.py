"""Functions of tensors alone: fields, filters, frames and similarity measures, each written once for 2D and 3D.

Tensors are ``(batch, channel, [z,] y, x)``. Points and vectors list their components as ``x, y[, z]`` and, unless a
name says otherwise, are in *cube* units: -1 and +1 are the outer edges of an image along each axis, at any resolution
(``align_corners=False`` in torch). A displacement points from the fixed image to the moving one.
"""
