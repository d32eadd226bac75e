"""A lesion or a contour over several scans: its outline in each, its growth, and its motion with the breath."""
