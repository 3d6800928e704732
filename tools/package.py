"""Packs build/ into an archive that runs from any folder, on a machine with no conda environment."""

import argparse
import json
import lzma
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from platform import machine

ROOT = Path(__file__).resolve().parent.parent
ENVIRONMENT = Path(sys.prefix).resolve()
# In bytes, without and with the programs.
LIMITS = {False: 45_000_000, True: 60_000_000}
# The presets of xz that keep to them. The higher one takes minutes.
EFFORTS = {False: 1, True: 6}


def run(*command: str | Path) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def binaries(folder: Path) -> list[Path]:
    return [path for path in (*(folder / "bin").iterdir(), *(folder / "lib").rglob("*.so*")) if not path.is_symlink()]


def add_programs(build: Path, folder: Path) -> None:
    """The tests, the benchmark and the examples, with the files that they read."""
    shutil.copytree(build / "bin", folder / "bin", dirs_exist_ok=True)
    shutil.copy(build / "lib" / "libmock_plugin.so", folder / "lib")
    for name in ("tests", "bench"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("*.cpp", "*.h", "__pycache__"))
    # The scripts look for the programs where a clone has them.
    (folder / "build").symlink_to(".")


def add_libraries(build: Path, folder: Path) -> set[Path]:
    """Copies the environment's libraries that the binaries load. MPI is left out: it must be the cluster's own.
    Returns those, and the originals of the private copies."""
    built = [build / path.relative_to(folder) for path in binaries(folder) if path.name != "libplait_mpi.so"]
    loaded = {Path(path) for path in re.findall(r"=> (/.*) \(0x", run("ldd", *built))}
    needed = {path for path in loaded if path.resolve().is_relative_to(ENVIRONMENT)}
    for path in needed:
        shutil.copyfile(path, folder / "lib" / path.name)
    for path in list((folder / "lib" / "plait").iterdir()):
        if path.is_symlink():  # To the environment's C++ runtime, which is now the archive's.
            path.unlink()
            path.symlink_to(Path("..", path.name))
        else:
            needed.add(ENVIRONMENT / "lib" / path.name.replace("libplait-", "lib"))
    return {path.resolve() for path in needed}


def add_licences(libraries: set[Path], folder: Path) -> None:
    """Those of the packages that the libraries came from, and of those that are compiled into Plait."""
    files = {str(path.relative_to(ENVIRONMENT)) for path in libraries}
    for record in (ENVIRONMENT / "conda-meta").glob("*.json"):
        package = json.loads(record.read_text())
        if files.intersection(package["files"]) or package["name"] in ("llvmdev", "nlohmann_json", "cli11", "dlpack"):
            place = folder / "share" / "doc" / "plait" / "third-party" / package["name"]
            place.mkdir(parents=True)
            (place / "README").write_text(f"{package['name']} {package['version']}: {package['license']}\n")
            # The package cache holds the texts, unless it has been cleaned.
            if (texts := Path(package["link"]["source"]) / "info" / "licenses").is_dir():
                shutil.copytree(texts, place, dirs_exist_ok=True)


def relocate(folder: Path) -> None:
    for path in binaries(folder):
        run("llvm-strip", "--strip-unneeded", path)
        if not path.name.startswith("libplait") or path.name == "libplait_mpi.so":  # The others have no absolute path.
            run("patchelf", "--force-rpath", "--set-rpath", "$ORIGIN/../lib", path)


def package(build: Path, destination: Path, programs: bool) -> Path:
    version = run(build / "bin" / "plait", "--version").split()[-1]
    name = f"plait{'-programs' if programs else ''}-{version}-linux-{machine()}"
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / name
        run("cmake", "--install", build, "--prefix", folder)
        if programs:
            add_programs(build, folder)
        add_licences(add_libraries(build, folder), folder)
        relocate(folder)
        archive = destination / f"{name}.tar.xz"
        filters = [{"id": lzma.FILTER_X86}, {"id": lzma.FILTER_LZMA2, "preset": EFFORTS[programs]}]
        with lzma.open(archive, "wb", filters=filters) as packed, tarfile.open(fileobj=packed, mode="w|") as output:
            output.add(folder, name)
    if archive.stat().st_size > LIMITS[programs]:
        sys.exit(f"package: {archive} has {archive.stat().st_size} bytes, over the limit of {LIMITS[programs]}")
    return archive


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="./dev package", description=__doc__)
    parser.add_argument("--programs", action="store_true", help="add the tests, the benchmark and the examples")
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="the build folder")
    parser.add_argument("--into", type=Path, help="the archive's folder (default: the build folder)")
    options = parser.parse_args()
    print(package(options.build, options.into or options.build, options.programs))
