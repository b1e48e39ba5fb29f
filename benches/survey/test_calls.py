"""Python's calls, on the simulator. They need PyTorch and the package."""

import unittest

from ..race.check import WrongResult
from ..race.results import Shape
from .calls import Calls, exists
from .draw import draw


class OnTheSimulator(unittest.TestCase):
    def test_ours_and_the_peer_compute_each_declaration_and_a_shifted_result_fails(self):
        for product in {it["spec"]: it for it in draw(0, is_small=True) if exists(it)}.values():
            with self.subTest(product):
                calls = Calls(product, Shape.parse(product["shape"]))
                out = calls.ours()()
                calls.check(out)
                self.assertRaises(WrongResult, calls.check, out.roll(1, -1))
                # The peer pairs other columns, and the CPU lacks some recipes of FP8.
                if product["epilogue"] != "swiglu" and not calls.is_fp8:
                    calls.check(calls.peer()())
