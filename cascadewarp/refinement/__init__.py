"""Per-pair optimisation: the affine alignment before the network, and the deformable refinement after it."""
