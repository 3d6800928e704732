"""check_package.py BUILD COMPILER [--onnx]: unpacks the archive elsewhere, and builds and runs programs on it alone."""

import contextlib
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import check_hosts

HERE = Path(__file__).resolve().parent
WITH_ONNX = "--onnx" in sys.argv
BARE = {"PATH": os.defpath}


def run(*command: str | Path, environment: dict[str, str] | None = BARE) -> str:
    return subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout


with tempfile.TemporaryDirectory() as name:
    scratch = Path(name)
    packer = HERE.parents[1] / "tools" / "package.py"
    archive = run(sys.executable, packer, "--build", sys.argv[1], "--into", scratch, environment=None).strip()
    with tarfile.open(archive) as packed:
        packed.extractall(scratch, filter="data")
    folder = Path(archive.removesuffix(".tar.xz")).rename(scratch / "moved")
    assert run(folder / "bin" / "plait", "devices").startswith("cpu:0")
    run(sys.executable, HERE.parent / "cli" / "use_program.py", folder / "bin" / "plait", *sys.argv[3:])

    cmake, ninja, build = str(shutil.which("cmake")), shutil.which("ninja"), scratch / "build"
    settings = [f"-DCMAKE_PREFIX_PATH={folder}", f"-DCMAKE_CXX_COMPILER={sys.argv[2]}", f"-DCMAKE_MAKE_PROGRAM={ninja}"]
    if WITH_ONNX:
        settings.append(f"-DAFFINE_MODEL={HERE.parent / 'cli' / 'affine.onnx'}")
    run(cmake, "-S", HERE, "-B", build, "-G", "Ninja", *settings)
    run(cmake, "--build", build)
    programs = [build / "outside", build / "with_onnx"] if WITH_ONNX else [build / "outside"]
    for program in programs:
        run(program)

    loaded = run("ldd", *programs, folder / "bin" / "plait", *(folder / "lib").glob("libplait*.so"))
    described = "".join(path.read_text() for path in folder.rglob("*.cmake"))
    assert sys.prefix not in loaded + described, loaded + described
    if WITH_ONNX and (folder / "lib" / "libplait_remote.so").exists():
        with contextlib.chdir(build):
            check_hosts.check([folder], with_mpi=False)
    print(f"{Path(archive).stat().st_size} bytes")
