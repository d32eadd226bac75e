"""A result as DICOM objects in the study of its fixed image."""
