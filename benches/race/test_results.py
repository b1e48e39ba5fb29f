"""What needs neither PyTorch nor a GPU."""

import unittest

from .layers import rows
from .results import OURS, PEER, Lap, Shape, summary


class Results(unittest.TestCase):
    def test_each_way_of_timing_has_its_own_best_rival_which_is_never_the_peer(self) -> None:
        laps = {OURS: Lap(10, 20, 0.1), "A": Lap(12, 19, 0.1), "B": Lap(15, 16, 0.1), PEER: Lap(1, 1, 0.1)}
        line = summary(laps, {})
        self.assertEqual(line.pop("contenders")["A"], {"us": 12, "foreign_us": 19, "norm_error": 0.1})
        best = {"best_rival": "A", "over_best": 1.2, "foreign_best_rival": "B", "foreign_over_best": 0.8}
        self.assertEqual(line, best)

    def test_a_ratio_needs_both_ours_and_a_rival(self) -> None:
        self.assertEqual(list(summary({OURS: Lap(1, 1, 0)}, {})), ["contenders"])
        line = summary({"A": Lap(1, 1, 0)}, {OURS: "wrong", "B": "refused"})
        self.assertEqual((line["best_rival"], line["error"]), ("A", "ours: wrong; B: refused"))
        self.assertNotIn("over_best", line)

    def test_rows_are_picked_by_whole_words(self) -> None:
        def pick(*names: str) -> list[str]:
            return list(map(str, rows.pick(names)))

        self.assertEqual(pick("vit", "llama/fp8/1"), ["llama/fp8/1", "vit-gelu/bf16/12608", "vit-residual/bf16/12608"])
        self.assertEqual((len(pick("llama/4-bit")), len(pick())), (4, len(rows.read())))
        self.assertEqual(rows.pick(["llama/bf16/1"])[0].floors, {"floor": 1.15})
        with self.assertRaisesRegex(ValueError, "no row `lla`"):
            pick("lla")

    def test_a_shape_has_three_sides_above_zero(self) -> None:
        self.assertEqual(str(Shape.parse("1X20x300")), "1x20x300")
        for text in ("1x2", "1x2x3x4", "0x2x3", "1,024x2x3", "-1x2x3", ""):
            with self.assertRaisesRegex(ValueError, "is not MxNxK"):
                Shape.parse(text)
