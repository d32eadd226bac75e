"""Per-pair optimization: the affine alignment before the network, and the deformable refinement after it."""
