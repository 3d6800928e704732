"""Runs the test suites with their work on a plugin's devices. The status is 77 if the machine has none."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

ABSENT = 77
# These make the CPU fail through native kernels, or count on its way of compiling.
ONLY_ON_CPU = "*Process*:Replicas.OneFailsBeforeACollective:Threads.CommitNothingOfCallsThatFail"
# Each suite's filter. The first two send all of their work to the device; the others compare it with the CPU.
DIVERTED = {"behaviours": f"-{ONLY_ON_CPU}", "ops": "*/Op.*:*/Range.*:Collectives.*:Numbers.*:OpGradients.*"}
COMPARED = {"fuzz": "OnDevice.*", "pjrt": "Devices.*"}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("platform", choices=["gpu", "tpu", "xla_cpu"])
    parser.add_argument(
        "suites", nargs="*", metavar="SUITE", help=f"of {', '.join(DIVERTED | COMPARED)} (default: all)"
    )
    parser.add_argument("--programs", type=Path, default=Path(__file__).resolve().parents[1] / "build" / "bin")
    parser.add_argument("--sampled", action="store_true", help="try a fixed share of the op table's cases")
    options = parser.parse_intermixed_args()

    failed = []
    for suite in options.suites or DIVERTED | COMPARED:
        settings = {"PLAIT_TEST_DEVICE" if suite in DIVERTED else "PLAIT_TEST_PLUGIN": options.platform}
        settings |= {"PLAIT_XLA_CPU_DEVICES": "8"} | ({"PLAIT_TEST_SAMPLED": "1"} if options.sampled else {})
        command = [options.programs / f"{suite}_tests", f"--gtest_filter={(DIVERTED | COMPARED)[suite]}"]
        status = subprocess.run([*command, "--gtest_brief=1"], env=os.environ | settings, check=False).returncode
        if status == ABSENT:
            return ABSENT
        failed += [suite] if status != 0 else []
    print(f"{options.platform}: {', '.join(failed)} failed" if failed else f"{options.platform}: all passed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
