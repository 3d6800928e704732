"""Times Plait beside its peers on the same inputs, checks that their results agree, and prints the ratios."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatch
from itertools import groupby
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

ROOT = Path(__file__).resolve().parent.parent
PROGRAMS = ROOT / "build" / "bin"
CACHE = Path(sys.prefix).parent
FOLDER = CACHE / "bench"

# The cases that each script in peers/ runs, by the starts of their names, in which * stands for anything.
SCRIPTS = {
    "torch": ("dispatch/eager", "warp", "mnist", "tower", "crowd", "resnet50", "encoder", "memory", "sweep", "wide"),
    "inductor": ("wide/*/compiled",),
    "jax": ("dispatch", "rollout", "search", "ppo", "dqn", "mnist", "tower", "crowd", "sweep"),
    "tensorflow": ("dispatch", "warp", "mnist", "resnet50/train", "data"),
    "tensorflow_worker": ("remote",),
    "onnx": ("tower", "crowd", "resnet50/infer", "encoder/infer", "wide/*/infer/compiled"),
    "ncnn": ("tower", "crowd"),
    "ddp": ("ranks",),
}
# The same for --device. Those on xla_cpu show what Plait adds to XLA.
DEVICE_SCRIPTS = {
    "gpu": {
        "torch": ("dispatch/eager", "mnist", "tower", "large", "crowd", "resnet50", "encoder"),
        "jax": (*SCRIPTS["jax"], "large"),
    },
    "xla_cpu": {"jax": (*SCRIPTS["jax"], "large")},
}
LARGE = [f"large/19-20x256/b{batch}" for batch in (1, 64, 512)]
NETWORKS = ["mnist", "tower", *LARGE, "resnet50", "encoder"]
DEVICE_WORKLOADS = {
    "gpu": ["dispatch", "rollout", "crowd", *NETWORKS],
    "xla_cpu": ["dispatch", "rollout", "mnist", "tower"],
}
# The fastest peer's time over Plait's. The first name that matches counts.
TARGETS = {
    "demo": 5,
    "dispatch/eager": 5,
    "dispatch/compiled": 45,
    "mnist/train/b32": 4,
    "mnist/train/b32/first-call": 5,
    "replicas/mnist/b256": 0.87,  # At most 15% slower than one device.
    "ranks/mnist/b32": 2,
    "warp/b32": 3,
    "rollout/grad/256x1000": 5,
    "search/64x400": 2,
    "ppo/cartpole": 2,
    "dqn/million": 2,
    "remote/call/1": 2,
    "remote/call/100": 2,
    "remote/upload/64MiB": 2,
    "remote/download/64MiB": 2,
    "tower/8-6x64/b1": 3,
    "tower/8-6x64/b32": 3,
    "tower/19-10x128/b1": 1.7,
    "tower/19-10x128/b16": 1.65,
    "crowd/8-6x64/64x50": 2.7,
    "resnet50/infer/b1": 1.2,
    "resnet50/train/b16": 1.6,
    "resnet50/train/b16/first-call": 4,
    "encoder/infer/b1": 1.2,
    "encoder/infer/b16": 1.1,
    "encoder/train/b16": 1.25,
    "memory/resnet50/train/b16": 1.43,  # At most 70% of the peer's.
    "memory/encoder/train/b16": 1.43,
    "wide/mobilenet/*/infer/compiled": 1.2,
    "wide/gpt/large/*": 1.2,
    "wide/*": 1,
    "data/*": 1,
}
# The native form's time over that of the same network read from an ONNX file.
IMPORTED_TARGET = 0.95
# Exactly linear growth gives 1, give or take the noise.
GROWTH_TARGET = 0.9
# Two ranks of one core each, over TCP on loopback as Gloo is, although shared memory would be quicker.
MPIRUN = [
    *("env", f"LD_PRELOAD={ROOT}/build/lib/libloopback_only.so", "mpirun", "-n", "2", "--allow-run-as-root"),
    *("--use-hwthread-cpus", "--bind-to", "hwthread"),
    *("--mca", "pml", "ob1", "--mca", "btl", "self,tcp", "--mca", "btl_tcp_if_include", "lo"),
]
# These keep glibc from returning large blocks to the system, which helps some peers.
MALLOC_SETTINGS = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**34), "MALLOC_TOP_PAD_": str(2**28)}
# Only a first call needs an empty cache. Some of the code needs the toolchain's C++ library rather than the system's.
INDUCTOR_SETTINGS = {
    "TORCHINDUCTOR_CACHE_DIR": str(FOLDER / "inductor"),
    "LD_PRELOAD": f"{sys.base_prefix}/lib/libstdc++.so.6",
}
# Of the largest element of a result.
TOLERANCES = {"f32": 1e-3, "bf16": 1e-1}

Timings = dict[str, dict[str, float]]  # Seconds or, for memory, bytes: by case and then by peer.


@dataclass
class Row:
    case: str
    seconds: float
    peers: dict[str, float]
    note: str = ""
    agrees: bool = True
    target: float | None = None

    def ratio(self) -> float:
        return min(self.peers.values(), default=np.inf) / self.seconds

    def __str__(self) -> str:
        shown = megabytes if "memory" in self.case else duration
        start = f"{self.case:38}{shown(self.seconds):>10}"
        if not self.peers:
            return f"{start}  {self.note}"
        target = IMPORTED_TARGET if self.case.startswith("onnx/") else self.target
        goal = f"{target:g}x {'met' if self.ratio() >= target else 'missed'}" if target else ""
        fastest = sorted(self.peers, key=self.peers.__getitem__)[:3]
        peers = ", ".join(f"{peer} {shown(self.peers[peer])}" for peer in fastest)
        return f"{start}{self.ratio():8.2f}x  {goal:13}{self.note:11} {peers}"


def duration(seconds: float) -> str:
    scale, unit = next(
        pair for pair in [(1, "s"), (1e-3, "ms"), (1e-6, "us"), (0, "ns")] if seconds >= 0.9995 * pair[0]
    )
    return f"{seconds / (scale or 1e-9):.3g} {unit}"


def megabytes(size: float) -> str:
    return f"{size / 1e6:.0f} MB"


def output_of(*command: str | Path, settings: dict[str, str] | None = None) -> list[str]:
    """The peers' logs are shown only if they fail."""
    done = subprocess.run(command, env=os.environ | (settings or {}), capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{done.stderr}bench: {' '.join(map(str, command[:4]))} ended with status {done.returncode}")
    return done.stdout.splitlines()


def keep_best(timings: Timings, lines: list[str]) -> Timings:
    for row in (json.loads(line) for line in lines if line.startswith("{")):
        peers = timings.setdefault(row["case"], {})
        peers[row["peer"]] = min(row.get("bytes") or row["seconds"], peers.get(row["peer"], np.inf))
    return timings


def malloc_choices(options: argparse.Namespace) -> list[dict[str, str]]:
    return [{}] if options.brief or options.device != "cpu" else [{}, MALLOC_SETTINGS]


def target_of(case: str, device: str) -> float | None:
    if device == "cpu":
        return next((target for name, target in TARGETS.items() if fnmatch(case, name)), None)
    return None if case.endswith("first-call") else 2 if case == "dispatch/compiled" else 1


def time_peer(script: str, cases: list[str], flags: list[str], options: argparse.Namespace) -> Timings:
    """The better time under the two malloc settings, each in a new process."""
    records = {case: options.folder / case / f"{script}.json" for case in cases}
    timings: Timings = {}
    for case, record in list(records.items()):
        record.parent.mkdir(parents=True, exist_ok=True)
        if options.reuse and record.exists():
            timings |= json.loads(records.pop(case).read_text())
    if not records:
        return timings

    jax = {"JAX_PLATFORMS": "cpu"}
    if options.device == "gpu":
        jax = {"JAX_PLATFORMS": "cuda"} | (
            {"JAX_DEFAULT_MATMUL_PRECISION": "highest"} if options.dtype == "f32" else {}
        )
    with tempfile.TemporaryDirectory() as empty:
        inductor = INDUCTOR_SETTINGS if script == "inductor" else {"TORCHINDUCTOR_CACHE_DIR": empty}
        for malloc in malloc_choices(options):
            command = [sys.executable, str(ROOT / "bench" / "peers" / f"with_{script}.py"), str(options.folder), *flags]
            keep_best(timings, output_of(*command, *records, settings=malloc | jax | inductor))
    for case, record in {} if options.brief else records.items():
        record.write_text(json.dumps({name: timings[name] for name in (case, f"{case}/first-call") if name in timings}))
    return timings


def eager_twin(case: str) -> str:
    """PyTorch eager is timed once for the two forms of a wide case."""
    return case.replace("/compiled", "/eager") if case.startswith("wide") else case


def difference(folder: Path, case: str, peer: str) -> float:
    """How far Plait's results are from a peer's, as a share of the largest element."""
    ours = load_file(folder / case / "plait.safetensors")
    theirs = load_file(folder / (eager_twin(case) if peer == "torch-eager" else case) / f"{peer}.safetensors")
    if {name: x.shape for name, x in ours.items()} != {name: x.shape for name, x in theirs.items()}:
        return np.inf
    if "/random_" in case:
        # Different generators: the means and deviations must be within six standard errors.
        a, b = ours["0"], theirs["0"]
        return (
            0 if np.abs([a.mean() - b.mean(), a.std() - b.std()]).max() < 6 * b.std() / (b.size / 2) ** 0.5 else np.inf
        )
    return float(np.max([np.abs(ours[name] - x).max() / np.abs(x).max() for name, x in theirs.items()]))


def compare(cases: list[str], options: argparse.Namespace) -> Iterator[Row]:
    """Runs these cases in one new process for each side."""
    flags = ["--brief"] if options.brief or cases[0].startswith("sweep") else []
    flags += ["--device", options.device, "--dtype", options.dtype]
    launcher = MPIRUN if cases[0].startswith("ranks") else []
    command = [PROGRAMS / "plait-bench", "--save", options.folder, *flags, *cases]
    # As many devices as JAX has, since XLA starts a thread for each.
    ours = keep_best({}, output_of(*launcher, *command, settings={"PLAIT_XLA_CPU_DEVICES": "1"}))
    theirs = {case: {peer: time for peer, time in peers.items() if peer != "plait"} for case, peers in ours.items()}
    for script in options.peers:
        starts = DEVICE_SCRIPTS.get(options.device, SCRIPTS).get(script, ())
        supported = [case for case in cases if any(fnmatch(case, f"{start}*") for start in starts)]
        stand_in = eager_twin if script == "torch" else str
        timings = time_peer(script, [stand_in(case) for case in supported], flags, options)
        for case, peers in theirs.items():
            peers.update(timings.get(stand_in(case), {}))

    for case in sorted(ours):
        row = Row(case, ours[case]["plait"], theirs.get(case, {}), target=target_of(case, options.device))
        if case.startswith("threads"):
            row.note = f"{1e-6 / row.seconds:.1f} million calls a second"
        elif row.peers and case in cases and not case.startswith("memory"):
            errors = {peer: difference(options.folder, case, peer) for peer in row.peers}
            wrong = [
                f"{peer} by {error:.1e}" for peer, error in errors.items() if not error <= TOLERANCES[options.dtype]
            ]
            row.agrees = not wrong
            row.note = f"DIFFERS from {', '.join(wrong)};" if wrong else f"{max(errors.values()):.0e}"
        yield row


def compare_imported(case: str, options: argparse.Namespace) -> Row:
    """The case's network as PyTorch exports it, beside its native form. Each side's best of two runs counts."""
    command: list[str | Path] = [PROGRAMS / "plait-bench", "--save", FOLDER, case]
    if not (options.reuse and (FOLDER / case / "model.onnx").exists()):
        output_of(*command, "--brief")
        output_of(sys.executable, ROOT / "bench" / "peers" / "export.py", FOLDER, case)
    native: Timings = {}
    imported: Timings = {}
    for flags in [["--brief"]] if options.brief else [[], []]:
        keep_best(native, output_of(*command, *flags))
        keep_best(imported, output_of(*command, *flags, "--onnx"))
    error = difference(FOLDER, case, "imported")
    return Row(
        f"onnx/{case}",
        imported[case]["plait"],
        {"native": native[case]["plait"]},
        f"{error:.0e}",
        error <= TOLERANCES["f32"],
    )


def compare_growth(case: str, options: argparse.Namespace) -> Iterator[Row]:
    """Ten times the work, beside ten times what the usual amount takes. Each has a new process."""
    flags = ["--brief"] if options.brief else []
    usual, tenfold = (keep_best({}, output_of(PROGRAMS / "plait-bench", *flags, f"{case}/x{n}")) for n in (1, 10))
    for name, peers in tenfold.items():
        linear = 10 * usual[name.replace("/x10", "/x1")]["plait"]
        yield Row(name, peers["plait"], {"linear": linear}, target=GROWTH_TARGET)


def compare_demo(options: argparse.Namespace) -> Row:
    """The whole of build/bin/mnist, from the start of its process, beside the same job in TensorFlow."""
    data = output_of(sys.executable, ROOT / "tools" / "get_fashion_mnist.py", CACHE / "fashion-mnist")[-1]
    start = time.perf_counter()
    ours = output_of(PROGRAMS / "mnist", "--data", data)
    seconds = time.perf_counter() - start

    record = FOLDER / "demo.json"
    if options.reuse and record.exists():
        theirs = json.loads(record.read_text())
    else:
        command = [sys.executable, str(ROOT / "bench" / "peers" / "tensorflow_demo.py"), data]
        theirs = [line for malloc in malloc_choices(options) for line in output_of(*command, settings=malloc)]
        if not options.brief:
            record.write_text(json.dumps(theirs))
    a, b = (float(lines[-1].removeprefix("test accuracy ")) for lines in (ours, theirs))
    return Row(
        "demo", seconds, keep_best({}, theirs)["demo"], f"accuracy {a} beside {b};", abs(a - b) < 0.02, TARGETS["demo"]
    )


def all_rows(options: argparse.Namespace) -> Iterator[Row]:
    prefixes = [prefix for prefix in options.workloads if not prefix.startswith(("demo", "onnx"))]
    only_those = options.workloads and not prefixes
    cases = [] if only_those else output_of(PROGRAMS / "plait-bench", "--list", *prefixes)
    print(f"{'case':38}{'Plait':>10}{'ratio':>9}  {'target':13}{'difference':11} fastest peers", flush=True)
    for workload, members in groupby(cases, lambda case: case.split("/")[0]):
        if workload == "growth":
            for case in dict.fromkeys(member.rpartition("/")[0] for member in members):
                yield from compare_growth(case, options)
            continue
        # How many parts of their names the cases of one process share.
        shared = {"sweep": 1, "wide": 2, "data": 2}.get(workload)
        groups = groupby(members, lambda case: case.split("/")[:shared])  # noqa: B023
        rows = (row for _, group in groups for row in compare(list(group), options))
        yield from sorted(rows, key=Row.ratio) if shared else rows
    if imported := tuple(prefix for prefix in options.workloads if prefix.startswith("onnx")):
        for case in output_of(PROGRAMS / "plait-bench", "--list", "tower", "resnet50/infer", "encoder/infer"):
            if f"onnx/{case}".startswith(imported):
                yield compare_imported(case, options)
    if "demo" in options.workloads:
        yield compare_demo(options)


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument(
        "workloads", nargs="*", metavar="WORKLOAD", help="demo, onnx, or the start of cases' names (default: all cases)"
    )
    parser.add_argument("--reuse", action="store_true", help="take the peers' last timings, where there are any")
    parser.add_argument("--brief", action="store_true", help="check the results, with only rough timings")
    parser.add_argument("--peer", action="append", dest="peers", choices=SCRIPTS, help="run only these peers")
    parser.add_argument("--device", choices=["cpu", *DEVICE_SCRIPTS], default="cpu", help="where both sides run")
    parser.add_argument(
        "--dtype", choices=TOLERANCES, default="f32", help="of weights in inference, and products in training"
    )
    options = parser.parse_intermixed_args()
    options.folder = (
        FOLDER if (options.device, options.dtype) == ("cpu", "f32") else FOLDER / f"{options.device}-{options.dtype}"
    )
    if not options.workloads and options.device != "cpu":
        options.workloads = NETWORKS if options.dtype == "bf16" else DEVICE_WORKLOADS[options.device]
    options.peers = options.peers or list(SCRIPTS)

    FOLDER.mkdir(exist_ok=True)
    differing = []
    for row in all_rows(options):
        print(row, flush=True)
        differing += [] if row.agrees else [row.case]
    if differing:
        print(f"bench: results differ in {', '.join(differing)}", file=sys.stderr)
    return 1 if differing else 0


if __name__ == "__main__":
    sys.exit(main())
