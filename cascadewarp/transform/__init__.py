"""The finished registration: as an ITK transform, and as a way to carry images and points across."""
