"""The kernels' work in batched torch operations, for a GPU.

Each function takes a `Device` and then arrays on the host, and returns what the kernel that calls it would. Those
kernels are its oracle in the tests.
"""
