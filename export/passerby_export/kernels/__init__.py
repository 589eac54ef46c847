"""The plugin nodes as Triton kernels. They need only Triton, and `ops` only PyTorch besides.

Threads of a program pass values to each other through a scratch output. Each part of it is written once, and is
read only after a barrier. Programs share nothing.
"""
