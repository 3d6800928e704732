"""check_hosts.py [--mpi] FOLDER...: links hosts that have their own protobuf, ONNX, gRPC, Abseil, zlib, LLVM, oneDNN
and Highway with the Plait in each folder, in every order."""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parents[1] / "tools"))
import debian_packages  # noqa: E402

PACKAGES = ["g++", "libabsl-dev", "libdnnl-dev", "libgrpc-dev", "libhwy-dev", "libonnx-dev", "libprotobuf-dev"]
PACKAGES += ["llvm-dev", "zlib1g-dev"]
SHARED = ["-lonnx", "-lonnx_proto", "-lprotobuf", "-lgrpc", "-labsl_cord", "-ldnnl", "-lhwy", "-lz"]
RUNTIMES = r"/(ld-linux|lib(c|m|dl|pthread|rt|stdc\+\+|gcc_s|mpi)\.so)"


def run(*command: str | Path, **settings: str) -> str:
    environment = {"PATH": os.defpath} | settings
    return subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout


def toolchains() -> Iterator[tuple[str, list[str], list[str]]]:
    """A compiler with its options for compiling and for linking."""
    if debian_packages.install(PACKAGES):  # Other versions than Plait's, some under the same names.
        yield (
            "g++",
            ["-isystem", run("llvm-config", "--includedir").strip()],
            [*SHARED, *run("llvm-config", "--ldflags", "--libs").split()],
        )
    # The very libraries that Plait was built against.
    yield f"{sys.prefix}/bin/g++", [], ["-Wl,--copy-dt-needed-entries", *SHARED, "-lLLVM"]


def crossings(log: str, folder: Path) -> set[str]:
    """The symbols that the loader took across the border, other than Plait's and the C++ runtime's."""
    runtime = run("nm", "--dynamic", "--defined-only", "--format=posix", folder / "lib/plait/libstdc++.so.6")
    shared = {re.split("[@ ]", line)[0] for line in runtime.splitlines()}
    bindings = re.findall(r"binding file (\S+) \[0\] to (\S+) \[0\]: normal symbol `([^']+)'", log)
    assert any("libplait" in user for user, _, _ in bindings)
    return {
        f"{symbol}, from {source} to {user}"
        for user, source, symbol in bindings
        if ("libplait" in user) != ("libplait" in source)
        and not re.search(RUNTIMES, source)
        and not re.search("5plait|__waiter_pool_base", symbol)
        and symbol not in shared
    }


def check(folders: list[Path], with_mpi: bool) -> None:
    model = HERE.parent / "cli" / "affine.onnx"
    for compiler, options, own in toolchains():
        options += ["-std=c++20", "-fPIC", "-w", "-DONNX_ML=1", "-DONNX_NAMESPACE=onnx", f"-I{HERE.parents[1]}/include"]
        run(compiler, *options, "-c", HERE / "host" / "own_libraries.cpp", "-o", "own.o")
        run(compiler, *options, "-c", HERE / "host" / "main.cpp", "-DWITH_PLAIT", "-o", "main.o")
        run(compiler, *options, HERE / "host" / "main.cpp", "own.o", *own, "-o", "alone")
        run(compiler, "-shared", "own.o", *own, "-o", "libown.so")
        expected = run("./alone", model)
        print(compiler, expected, end="")
        for lib in (folder / "lib" for folder in folders):
            plait = [f"-L{lib}", f"-Wl,-rpath,{lib}:{lib}/plait", "-lplait_onnx", "-lplait_remote", "-lplait"]
            plait += [f"{lib}/plait/libstdc++.so.6", *(["-lplait_mpi"] if with_mpi else [])]
            wrapped = ["-L.", "-lown", "-Wl,-rpath,$ORIGIN"]
            for order in (["own.o", *own, *plait], ["own.o", *plait, *own], [*plait, *wrapped]):
                run(compiler, "main.o", "-Wl,--no-as-needed", *order, "-o", "host")
                found = run(
                    "./host", model, PLAIT_CPU="x86-64", LD_BIND_NOW="1", LD_DEBUG="bindings", LD_DEBUG_OUTPUT="log"
                )
                assert found == expected, (order, found)
                [log] = Path().glob("log.*")
                assert not (crossed := crossings(log.read_text(), lib.parent)), (order, sorted(crossed)[:20])
                log.unlink()


if __name__ == "__main__":
    given = [Path(name).resolve() for name in sys.argv[1:] if name != "--mpi"]
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        check(given, "--mpi" in sys.argv)
    sys.exit(0 if debian_packages.are_installed(PACKAGES) else 77)  # Skipped, at least in part.
