"""Training the networks on a table of images, as `cascadewarp train` does."""
