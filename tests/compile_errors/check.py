"""Checks that each mistake in the files beside this gets one short, telling error: check.py COMPILER."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent
MISTAKE = re.compile(r"^(  \S.*;) +// (.*)$", re.MULTILINE)
SOURCES = [path.read_text(encoding="utf-8") for path in sorted(HERE.glob("*.cpp"))]
FLAGS = ["-std=c++20", "-fsyntax-only", "-fno-diagnostics-show-caret", f"-I{HERE.parent.parent}/include", "-xc++"]
FLAGS += ["-Werror=unused-result"]
MOST_LINES = 24  # One screen.


def compile_with(mistakes: str, statement: str) -> str:
    """The compiler's messages when this is the only mistake."""
    source = MISTAKE.sub(lambda line: line[1] if line[1] == statement else "", mistakes)
    command = [sys.argv[1], *FLAGS, "-"]
    return subprocess.run(command, input=source, capture_output=True, text=True, check=False).stderr


def fault(mistakes: str, statement: str, wanted: str) -> str:
    messages = compile_with(mistakes, statement)
    lines = messages.splitlines()
    errors = [line for line in lines if "error: " in line]
    if len(errors) == 1 and wanted in errors[0] and len(lines) <= MOST_LINES:
        return ""
    return f"{statement}\ngave {len(errors)} errors in {len(lines)} lines, and should say: {wanted}\n{messages}\n"


if __name__ == "__main__":
    with ThreadPoolExecutor(2) as pool:
        faults = [pool.submit(compile_with, source, "") for source in SOURCES]
        faults += [pool.submit(fault, source, *mistake) for source in SOURCES for mistake in MISTAKE.findall(source)]
    sys.exit("".join(each.result() for each in faults) or None)
