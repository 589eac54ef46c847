"""CCFNet: cascaded cross-layer fusion with a global smooth map."""
