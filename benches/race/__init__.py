"""Races gemm_kernel against the other libraries that are installed. docs/races.md has the method."""
