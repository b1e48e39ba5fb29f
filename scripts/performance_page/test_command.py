"""Runs the command in a scratch repository, with a `gemm` and an `nvidia-smi` that print made-up figures."""

import contextlib
import io
import json
import os
import tempfile
import unittest
from pathlib import Path
from unittest import mock
from xml.etree import ElementTree

from . import command, measure, render, store

TSV = Path(__file__).parents[2] / "crates/gemm-cli/suites.tsv"
GEMM = """#!/bin/sh
cd "${0%/*}"
echo "$*" >>calls
printf 'device: Fake GPU (cuda:0)\\npeer: cuBLASLt 1.2.3\\n' >&2
. "./$3.sh"
"""


def made_up_suites():
    """The real rows, each 10 times as fast as its peer and 5 times as fast as the tuned one."""
    times = {"ours_us": 10.0, "peer_us": 100.0, "tuned_peer_us": 50.0}
    layer = {"spec": "precision: bf16", "model": "GPT-2", "layer": "up", **times}
    suites = {"layers": [{**layer, "shape": f"{m}x3072x768"} for m in (1, 8)]}
    lines = [line.split("\t") for line in TSV.read_text().splitlines() if not line.startswith("#")]
    for suite, spec, shape, floor, goal, deepgemm, *_ in lines[1:]:
        marks = {"floor": floor, "goal": goal, "deepgemm": deepgemm}
        marks = {key: float(value) for key, value in marks.items() if value[-1].isdigit()}
        suites.setdefault(suite, []).append({"spec": spec, "shape": shape, **times, **marks})
    return suites


class Command(unittest.TestCase):
    def setUp(self):
        directory = tempfile.TemporaryDirectory()
        self.addCleanup(directory.cleanup)
        self.root = Path(directory.name)
        (self.root / "docs").mkdir()
        parts = "".join(f"{render.START.format(part)}\nold\n{render.END}\n" for part in render.README_PARTS)
        (self.root / render.README).write_text(f"before\n{parts}after\n")
        for name, script in (("gemm", GEMM), ("nvidia-smi", "#!/bin/sh\necho 'Fake GPU, 9.9, 700.00 W'")):
            (self.root / name).write_text(script)
            (self.root / name).chmod(0o755)
        self.suites = made_up_suites()

    def run_command(self, *arguments):
        with mock.patch.dict(os.environ, PATH=str(self.root)), contextlib.redirect_stdout(io.StringIO()):
            with contextlib.redirect_stderr(io.StringIO()) as errors:
                status = command.main(arguments, self.root)
        return status, errors.getvalue()

    def measure(self, *only, ending="exit 0"):
        for name, rows in self.suites.items():
            lines = [f"printf '%s\\n' '{json.dumps(row)}'" for row in rows]
            (self.root / f"{name}.sh").write_text("\n".join([*lines, ending]))
        return self.run_command("--gemm", str(self.root / "gemm"), *(["--only", ",".join(only)] if only else []))

    def read(self, name):
        return (self.root / name).read_text(encoding="utf-8")

    def test_a_whole_run_covers_every_suite_and_every_headline_row(self):
        self.assertCountEqual(self.suites, measure.SUITES)
        self.assertEqual(self.measure(), (0, ""))
        page, readme = self.read(render.PAGE), self.read(render.README)
        for text in (page, readme):
            self.assertIn("Fake GPU with a power limit of 700 W, driver 9.9 and cuBLASLt 1.2.3", text)
            self.assertEqual(text.count("TFLOP/s | 10.00 / 5.00 |"), 10 + len(self.suites["sustained"]))
            self.assertNotRegex(text, r"not measured\b[^]]|\*\*(failed|missed|Missing)|\{\{")
        self.assertRegex(readme, r"(?s)^before\n.*\nafter\n$")
        alone = [call for call in self.read("calls").splitlines() if "--alone" in call]
        self.assertEqual(alone, ["bench --suite sustained --json --alone"])
        dots = ElementTree.fromstring(self.read(render.PLOT)).findall("{*}circle")
        self.assertEqual(len(dots), 2 + 2 * sum(map(len, self.suites.values())))

    def test_floors_and_targets_are_judged(self):
        self.suites["deep"][0]["peer_us"] = 9.9
        self.suites["layers"][0]["shape"] = "1x50257x768"
        self.suites["layers"][1]["peer_us"] = 9.0
        self.assertEqual(self.measure("deep", "layers")[0], 0)
        page = self.read(render.PAGE)
        for expected in (
            "meets 2 of 3 floors",
            "| 128×128×65536 | 0.990 | 1.00 **missed** |",
            "| Geometric mean | 3.000 | 5.000 | 1.04, met |",
            "an odd N | 0.900 | 5.000 |",
            "| Worst | 0.900, at 8×3072×768 | 5.000, at 1×50257×768 | 0.92, **missed** |",
        ):
            self.assertIn(expected, page)

    def test_only_keeps_the_other_suites_and_a_failed_row_shows(self):
        self.measure("deep", "layers")
        self.suites["layers"][0] = {"spec": "precision: bf16", "shape": "1x3072x768", "error": "wrong\nin detail"}
        status, errors = self.measure("layers", ending="exit 1")
        self.assertEqual(status, 1)
        self.assertIn("at 1x3072x768: wrong", errors)
        self.assertEqual(store.load(self.root)["deep"]["rows"], self.suites["deep"])
        for expected in ("**failed**", "at 1x3072x768: wrong\n-", "1.04, not judged"):
            self.assertIn(expected, self.read(render.PAGE))

    def test_a_suite_that_stops_early_is_kept_unless_more_is_known(self):
        self.measure("deep")
        del self.suites["deep"][1:]
        status, errors = self.measure("deep", "mid", ending="kill -KILL $$")
        self.assertEqual(status, 1)
        self.assertIn("deep: `gemm bench` ended with status -9 after 1 rows", errors)
        self.assertEqual({name: len(it["rows"]) for name, it in store.load(self.root).items()}, {"deep": 3, "mid": 8})

    def test_check_names_what_was_edited_and_render_restores_it(self):
        self.assertIn("there is no docs/performance.json", self.run_command("--check")[1])
        self.measure("deep")
        (self.root / render.PLOT).write_text("edited")
        self.assertIn("no longer gives docs/performance.svg:", self.run_command("--check")[1])
        self.assertEqual([self.run_command(mode) for mode in ("--render", "--check")], [(0, "")] * 2)
