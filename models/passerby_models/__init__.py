"""The detectors, their training and their evaluation."""
