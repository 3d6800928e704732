"""Times each ONNX file of a folder in Plait, ONNX Runtime and OpenVINO, in f32 and on all cores.

NAME.onnx has one case for each NAME.CASE.npz, which holds its inputs by name. With no such file it has one case of
random inputs, whose open axes have size 1. Plait's results are checked against ONNX Runtime's.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

sys.path.append(str(Path(__file__).with_name("peers")))

from compare import PROGRAMS, TOLERANCES, duration
from trial import Arrays, seconds_taken
from with_onnx import INFERENCES

AVX2_SETTINGS = {"PLAIT_CPU": "haswell", "ONEDNN_MAX_CPU_ISA": "AVX2"}
AVX2_CAVEAT = """\
Plait is held to AVX2. ONNX Runtime cannot be: it runs with AVX-512, and the ratios leave it out. OpenVINO is held only
in what oneDNN runs, such as convolutions. Its products in MLAS and some of its own kernels still use AVX-512."""
FEWEST_CALLS = 5  # As in `plait bench`.


class RefusedError(Exception):
    """One side could not run a case."""


@dataclass
class Case:
    name: str
    model: Path
    inputs_file: Path | None

    def inputs(self) -> Arrays:
        return dict(np.load(self.inputs_file)) if self.inputs_file else random_inputs(self.model)


def cases_in(folder: Path) -> Iterator[Case]:
    for model in sorted(folder.glob("*.onnx")):
        name = model.stem
        files = [path for path in sorted(folder.glob("*.npz")) if path.stem.rpartition(".")[0] == name]
        yield from (Case(f"{name}/{path.stem.rpartition('.')[2]}", model, path) for path in files)
        if not files:
            yield Case(f"{name}/random", model, None)


def random_inputs(model: Path) -> Arrays:
    """Integers are 0 or 1, which suits ids and masks alike."""
    graph, generator = onnx.load(model, load_external_data=False).graph, np.random.default_rng(0)
    weights = {each.name for each in graph.initializer}
    inputs = {}
    for port in (each for each in graph.input if each.name not in weights):
        dtype = onnx.helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type)
        values = generator.random([max(axis.dim_value, 1) for axis in port.type.tensor_type.shape.dim])
        inputs[port.name] = np.asarray(values if dtype.kind == "f" else values < 0.5).astype(dtype)
    return inputs


def one_line(error: object) -> str:
    return " ".join(str(error).split())[:200]


class Plait:
    """The `plait` program, on one case."""

    def __init__(self, model: Path, inputs: Arrays, scratch: Path) -> None:
        self.scratch = scratch
        self.arguments = [str(model)]
        for i, (name, x) in enumerate(inputs.items()):
            np.save(scratch / f"input{i}.npy", x.copy(order="C"))
            self.arguments += ["--input", f"{name}={scratch}/input{i}.npy"]

    def call(self, subcommand: str, *options: str) -> str:
        command = [str(PROGRAMS / "plait"), subcommand, *self.arguments, *options]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise RefusedError(one_line(done.stderr) or f"it ended with status {done.returncode}")
        return done.stdout

    def results(self) -> list[Any]:
        count = len(self.call("run", "--output", str(self.scratch)).splitlines())
        return [np.load(self.scratch / f"{i}.npy") for i in range(count)]

    def seconds(self, budget: float) -> float:
        return float(json.loads(self.call("bench", "--json", "--seconds", str(budget)))["seconds"])


def time_peer(peer: str, model: Path, inputs: Arrays, budget: float) -> tuple[float, list[Any]]:
    """The median time of its warm calls, and its results."""
    try:
        call = INFERENCES[peer](model, inputs)
        results = [np.array(x) for x in call()]
    except Exception as error:  # The peers' own classes do not all cross between processes.
        raise RefusedError(one_line(error)) from None
    times: list[float] = []
    spent = 0.0
    while len(times) < FEWEST_CALLS or spent < budget:
        times.append(seconds_taken(call))
        spent += times[-1]
    return statistics.median(times), results


def time_peer_apart(peer: str, model: Path, inputs: Arrays, budget: float) -> tuple[float, list[Any]]:
    """In a new process, so that its threads do not spin while another side is timed, and its crash ends only it."""
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as process:
        return process.submit(time_peer, peer, model, inputs, budget).result()


def difference(ours: list[Any], theirs: list[Any]) -> float:
    """The largest in any result, as a share of that result's largest finite element."""
    if [x.shape for x in ours] != [x.shape for x in theirs]:
        return np.inf
    worst = 0.0
    for a, b in ((x.astype(np.float64), y.astype(np.float64)) for x, y in zip(ours, theirs, strict=True)):
        unequal = (a != b) & ~(np.isnan(a) & np.isnan(b))
        gap = np.abs(a[unequal] - b[unequal]).max(initial=0)
        worst = max(worst, np.inf if np.isnan(gap) else gap / (np.abs(b[np.isfinite(b)]).max(initial=0) or 1))
    return worst


def compare(case: Case, options: argparse.Namespace, scratch: Path) -> tuple[str, bool]:
    """The case's line, and whether Plait ran it and was not found wrong. Each side's best round counts."""
    inputs = case.inputs()
    plait = Plait(case.model, inputs, scratch)
    ours, seconds = plait.results(), np.inf
    times: dict[str, float] = {}
    results: dict[str, list[Any]] = {}
    refusals: dict[str, str] = {}
    for _ in range(options.rounds):
        seconds = min(seconds, plait.seconds(options.seconds))
        for peer in [peer for peer in INFERENCES if peer not in refusals]:
            try:
                taken, results[peer] = time_peer_apart(peer, case.model, inputs, options.seconds)
                times[peer] = min(taken, times.get(peer, np.inf))
            except Exception as refusal:
                refusals[peer] = f"{peer} refused it: {one_line(refusal)}"

    error = difference(ours, results["onnxruntime"]) if "onnxruntime" in results else None
    agrees = error is None or error <= TOLERANCES["f32"]
    note = "unchecked" if error is None else f"{error:.0e}" if agrees else f"DIFFERS by {error:.1e};"
    rivals = [taken for peer, taken in times.items() if peer not in options.unlimited]
    ratio = f"{min(rivals) / seconds:.2f}x" if rivals else ""
    peers = [
        f"{peer} {duration(times[peer])}{' (AVX-512)' if peer in options.unlimited else ''}"
        for peer in sorted(times, key=times.__getitem__)
    ]
    return f"{duration(seconds):>10}{ratio:>9}  {note:11} {', '.join([*peers, *refusals.values()])}", agrees


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("--onnx", type=Path, required=True, dest="folder", metavar="FOLDER")
    parser.add_argument("names", nargs="*", metavar="NAME", help="NAME or NAME/CASE (default: all cases)")
    parser.add_argument("--avx2", action="store_true", help="hold Plait to AVX2, and the peers as far as they allow")
    parser.add_argument("--rounds", type=int, default=3, help="how often the sides take turns (default: 3)")
    parser.add_argument("--seconds", type=float, default=1, help="of warm calls in each turn (default: 1)")
    options = parser.parse_intermixed_args()
    if options.rounds < 1 or not options.seconds >= 0:
        parser.error("--rounds must be at least 1, and --seconds at least 0")
    cases = list(cases_in(options.folder))
    if not cases:
        parser.error(f"there is no *.onnx file in {options.folder}")
    if unknown := [name for name in options.names if not any(name in (c.name, c.model.stem) for c in cases)]:
        parser.error(f"{options.folder} has no {', '.join(unknown)}; its cases are {', '.join(c.name for c in cases)}")

    options.unlimited = []
    if options.avx2:
        os.environ.update(AVX2_SETTINGS)
        if "avx512f" in Path("/proc/cpuinfo").read_text():
            options.unlimited = ["onnxruntime"]
            print(AVX2_CAVEAT)

    print(f"{'case':38}{'Plait':>10}{'ratio':>9}  {'difference':11} peers", flush=True)
    failed = []
    for case in (c for c in cases if not options.names or {c.name, c.model.stem} & set(options.names)):
        try:
            with tempfile.TemporaryDirectory() as scratch:
                line, passed = compare(case, options, Path(scratch))
        except RefusedError as error:
            line, passed = f"   REFUSED  {error}", False
        except Exception as error:
            line, passed = f"UNREADABLE  {one_line(error)}", False
        print(f"{case.name:38}{line}", flush=True)
        failed += [] if passed else [case.name]
    if failed:
        print(f"bench: refused, unreadable or different: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
