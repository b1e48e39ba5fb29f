"""The parts of scripts/performance."""


class Failure(Exception):
    """Something that the user can put right, and so needs no traceback."""
