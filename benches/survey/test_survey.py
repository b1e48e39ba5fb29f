"""The draw, the running of programs and the report. They need neither PyTorch nor a GPU."""

import contextlib
import io
import math
import sys
import unittest

from .declarations import DECLARATIONS, EPILOGUES, TYPES
from .draw import COUNT, draw
from .report import report
from .run import Limits, answers
from .shapes import KINDS

PROGRAM = """
import json, os, sys, time
for line in open(sys.argv[1]):
    act = json.loads(line)["act"]
    if act == "crash":
        sys.exit("it broke")
    if act == "hang":
        time.sleep(600)
    print("a library's chatter")
    print(json.dumps({"error": act} if act in ("refuse", "fault") else {"ours_us": act, "more": 1}), flush=True)
    if act == "fault":
        os._exit(9)
"""


class Draw(unittest.TestCase):
    def test_a_seed_gives_one_list(self):
        self.assertEqual(draw(1), draw(1))
        self.assertNotEqual(draw(1), draw(2))
        self.assertEqual([len(draw(1, count)) for count in (1, COUNT + 1)], [1, COUNT + 1])

    def test_each_draw_has_everything(self):
        for seed in range(5):
            products = draw(seed)
            self.assertEqual({it["spec"] for it in products}, {it.spec() for it in DECLARATIONS})
            for key, all_of_them in (("type", TYPES), ("kind", KINDS), ("epilogue", [*EPILOGUES, "none"])):
                self.assertEqual({it[key] for it in products}, set(all_of_them))

    def test_groups_add_up_and_no_side_is_empty(self):
        for product in (it for seed in range(5) for is_small in (False, True) for it in draw(seed, COUNT, is_small)):
            m, n, k = map(int, product["shape"].split("x"))
            self.assertGreater(m * n * k, 0, product)
            self.assertEqual("groups" in product, product["batch"].startswith("grouped"))
            if "groups" in product:
                self.assertEqual(len(product["groups"]), product["batches"])
                self.assertEqual(sum(product["groups"]), m if product["batch"] == "grouped" else k, product)


class Run(unittest.TestCase):
    def outcomes(self, acts, limits, command=(sys.executable, "-c", PROGRAM)):
        with contextlib.redirect_stderr(io.StringIO()):
            lines = list(answers(command, [{"act": act} for act in acts], limits))
        self.assertTrue(all(len(it) == 1 for it in lines), lines)
        return [it.get("error", it.get("ours_us")) for it in lines]

    def test_a_product_that_fails_loses_no_other(self):
        crashed = "its program ended with status 1: it broke"
        self.assertEqual(
            self.outcomes(["crash", 1, "refuse", 2, "fault", 3, "crash", "fault", "crash", 4], Limits(600)),
            [crashed, 1, "refuse", 2, "fault", 3, crashed, "fault", crashed, 4],
        )

    def test_a_product_that_hangs_loses_no_other(self):
        self.assertEqual(self.outcomes([1, "hang", 2], Limits(600, product=0)), [1, "there was no answer in 0 s", 2])

    def test_the_rest_is_not_run_without_time_or_a_program(self):
        self.assertEqual(self.outcomes([1, 2], Limits(0)), ["not run: the time was up"] * 2)
        first, *_, last = self.outcomes([1, 2, 3], Limits(600), ["./absent"])
        self.assertIn("absent", first)
        self.assertEqual(last, "not run: its program does not start")


class Report(unittest.TestCase):
    def test_it_has_means_the_slowest_and_the_failures(self):
        product = {"kind": "tiny", "shape": "1x2x3", "layout": "row * col", "epilogue": "none", "peer": "same"}
        results = [
            product | {"interface": "rust", "type": "f32", "ours_us": 4, "peer_us": 1},
            product | {"interface": "rust", "type": "f32", "ours_us": 1, "peer_us": 2},
            product | {"interface": "rust", "type": "bf16", "ours_us": 1, "peer_us": 16},
            product | {"interface": "rust", "type": "f64", "ours_us": 1, "error": "no peer"},
            product | {"interface": "candle", "type": "f32"},
        ]
        lines = [" ".join(it.split()) for it in report(results, 1, lambda it: f"kernel of {it['type']}")]
        self.assertEqual(
            lines[2:5], ["type rust candle", f"f32 {math.sqrt(0.5):.2f}* 0.25 2 -", "bf16 16.00 16.00 1 -"]
        )
        self.assertEqual(
            lines[-4:],
            [
                "all 2.00 0.25 3 -",
                "rust: 1 of 3 products are under 0.8. The slowest:",
                "0.25 f32 tiny 1x2x3 row * col | 4.0 us, same peer 1.0 | kernel of f32",
                "rust failed at f64 tiny 1x2x3 row * col: no peer",
            ],
        )
