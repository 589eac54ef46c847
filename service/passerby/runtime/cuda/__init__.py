"""The back ends for NVIDIA GPUs. `backends` and `driver` import nothing heavy; the rest needs PyTorch."""
