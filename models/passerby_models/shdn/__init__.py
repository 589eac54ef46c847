"""SHDN: a scale-aware two-stage detector."""
