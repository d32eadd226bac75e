"""The SimpleITK boundary: files and images come in, tensors go on, and transforms come back out."""
