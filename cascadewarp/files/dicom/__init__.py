"""DICOM as archives export it: its frames, the volumes that they form, and structure sets."""
