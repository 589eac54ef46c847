"""Parts that the detectors share."""
