"""What users hand in and get back: images, segmentations, tables, points and result folders."""
