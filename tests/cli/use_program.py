"""Uses the plait program as a person would, from a folder of its own: use_program.py PROGRAM [--onnx]."""

import json
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
PROGRAM = Path(sys.argv[1]).resolve()
WITH_ONNX = "--onnx" in sys.argv


class InFolder(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        for path in [HERE.parent / "saved" / "version1.plait", *HERE.glob("*.onnx")]:
            shutil.copy(path, self.folder)

    def attempt(self, line: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run([PROGRAM, *line.split()], cwd=self.folder, capture_output=True, text=True, check=False)

    def plait(self, line: str) -> str:
        result = self.attempt(line)
        self.assertEqual((result.returncode, result.stderr), (0, ""))
        return result.stdout

    def assert_refused(self, line: str, cause: str, status: int = 1) -> None:
        result = self.attempt(line)
        self.assertEqual((result.returncode, result.stdout), (status, ""), line)
        self.assertRegex(result.stderr, rf"\Aplait: .*{re.escape(cause)}.*\n\Z")

    def save(self, name: str, values: object, dtype: str = "float32") -> None:
        np.save(self.folder / name, np.array(values, dtype))

    def load(self, name: str) -> object:
        return np.load(self.folder / name).tolist()


class Usage(InFolder):
    def test_help_and_version(self) -> None:
        self.assertRegex(self.plait("--version"), r"\Aplait \d+\.\d+\.\d+\n\Z")
        for subcommand in ("run", "bench", "inspect"):
            self.assertIn(subcommand, self.plait("--help"))
            self.assertIn("--device", self.plait(f"{subcommand} --help"))

    def test_misuse(self) -> None:
        self.assert_refused("", "subcommand", 2)
        self.assert_refused("fly", "fly", 2)
        self.assert_refused("run version1.plait", "--output", 2)
        self.assert_refused("bench version1.plait --seconds soon", "--seconds", 2)


class SavedFunction(InFolder):
    def test_run(self) -> None:
        self.save("a=b.npy", [[1, 2, 1]])
        printed = self.plait("run --input x=a=b.npy version1.plait --output new/out --device cpu:1")
        self.assertEqual(printed, "scores: f32[1, 2] -> new/out/0.npy\ntotal: f32[1] -> new/out/1.npy\n")
        self.assertEqual([self.load("new/out/0.npy"), self.load("new/out/1.npy")], [[[8.5, 0.5]], [8]])

    def test_faults(self) -> None:
        self.save("x.npy", [[1, 2, 1]])
        self.save("wide.npy", [[1, 2, 1]], "float64")
        whole = (self.folder / "version1.plait").read_bytes()
        (self.folder / "cut.plait").write_bytes(whole[:-1])
        (self.folder / "altered.plait").write_bytes(whole.replace(b" mul ", b" add ", 1))
        for arguments, cause in [
            ("absent.plait", "absent.plait"),
            ("cut.plait", "truncated"),
            ("altered.plait", "was altered"),
            ("version1.plait", 'the input "x"'),
            ("version1.plait --input y=x.npy", 'the model has "x"'),
            ("version1.plait --input x=absent.npy", "absent.npy"),
            ("version1.plait --input x=x.npy --input x=x.npy", "twice"),
            ("version1.plait --input x=wide.npy", "but got (f64[1, 3])"),
            ("version1.plait --input x=x.npy --device abacus", "abacus"),
        ]:
            self.assert_refused(f"run {arguments} --output out", cause)
        self.assertFalse((self.folder / "out").exists())
        self.assert_refused("run version1.plait --input x=x.npy --output x.npy", "cannot make the folder")

    def test_bench(self) -> None:
        report = json.loads(self.plait("bench version1.plait --json --seconds 0.01"))
        self.assertTrue(0 < report["seconds"] < report["first_call_seconds"])
        self.assertEqual(report["inputs"], {"x": "f32[1, 3]"})
        self.save("x.npy", np.ones((4, 3)))
        self.assertRegex(self.plait("bench version1.plait --input x=x.npy --seconds 0"), r"f32\[4, 3\]\n.* ms on cpu:0")

    def test_profile(self) -> None:
        self.save("x.npy", [[1, 2, 1]])
        for line in ("run version1.plait --input x=x.npy --output .", "bench version1.plait --json --seconds 0"):
            result = self.attempt(f"{line} --profile trace.json")
            self.assertEqual(result.returncode, 0)
            self.assertRegex(result.stderr, r"kernel +saved/")
            self.assertNotIn("kernel", result.stdout)
            events = json.loads((self.folder / "trace.json").read_text())["traceEvents"]
            self.assertLessEqual({"tracing", "compilation", "call", "kernel"}, {event.get("cat") for event in events})
            self.assert_refused(f"{line} --profile absent/trace.json", "absent/trace.json")

    def test_inspect(self) -> None:
        summary = self.plait("inspect version1.plait")
        for line in ("x: f32[1, 3] or f32[4, 3]", "total: f32[1] or f32[4]", "parameters: 8 (32 bytes)", "ops: none"):
            self.assertIn(line, summary)
        self.assertIn("shift: f32[2] (not trainable)\n  weight: f32[3, 2]\ntrainable parameters: 6\n", summary)
        self.assertIn('name="acme.cube"', self.plait("inspect version1.plait --program"))
        self.assertNotIn("acme.cube", self.plait("inspect version1.plait --optimized"))
        self.assertIn("stablehlo.dot_general", self.plait("inspect version1.plait --stablehlo"))
        self.assert_refused("inspect version1.plait --program --graphviz", "only one")

    def test_names_stay_text_in_a_picture(self) -> None:
        picture = self.plait("inspect version1.plait --graphviz")
        self.assertIn(r'label="acme.\"rounded\" &amp;amp; \\N "', picture)
        self.assertIn(r'label="weight\nf32[3, 2]"', picture)


@unittest.skipUnless(WITH_ONNX, "the program was built without ONNX")
class Onnx(InFolder):
    def setUp(self) -> None:
        super().setUp()
        self.save("x.npy", [[1, 0], [0, 1]])
        self.save("shift.npy", [10, 20])
        self.save("axes.npy", [1], "int64")

    def test_run(self) -> None:
        printed = self.plait("run affine.onnx --input axes=axes.npy --input shift=shift.npy --input x=x.npy --output .")
        self.assertEqual(printed, "y: f32[2, 3] -> ./0.npy\ncolumn: f32[2, 1] -> ./1.npy\n")
        self.assertEqual([self.load("0.npy"), self.load("1.npy")], [[[11, 12, 13], [24, 25, 26]], [[10], [20]]])

    def test_random_inputs_follow_named_axes(self) -> None:
        for option, rows in [("", 1), ("--size batch=5", 5), ("--input shift=shift.npy", 2)]:
            report = json.loads(self.plait(f"bench affine.onnx --json --seconds 0 --input axes=axes.npy {option}"))
            self.assertEqual(report["inputs"]["x"], f"f32[{rows}, 2]")
        self.assert_refused("bench affine.onnx", "gives shapes or axes")
        self.assert_refused("bench affine.onnx --size rows=5", 'the model has "batch"')
        self.assert_refused("bench affine.onnx --size batch=-5", "whole number")

    def test_inspect(self) -> None:
        self.assertIn("x: f32[batch, 2]", self.plait("inspect affine.onnx"))
        for view, part in [("optimized", "f32[1, 3]"), ("stablehlo", "stablehlo.add"), ("graphviz", "weight")]:
            self.assertIn(part, self.plait(f"inspect affine.onnx --input axes=axes.npy --{view}"))

    def test_faults(self) -> None:
        self.assertRegex(self.plait("inspect unsupported.onnx"), r"unsupported ops\n  .*Frobnicate")
        self.assert_refused("bench unsupported.onnx", "Frobnicate")
        (self.folder / "cut.onnx").write_bytes((self.folder / "affine.onnx").read_bytes()[:100])
        self.assert_refused("inspect cut.onnx", "cut.onnx")


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
