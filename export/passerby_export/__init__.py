"""From trained weights to the graphs that are served."""
