"""Races whole layers against an engine's kernels on the GPU, and prints a line of JSON for each row."""
