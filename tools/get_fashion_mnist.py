"""Prints a folder that holds Fashion-MNIST, after installing Debian's package or fetching the publisher's files."""

import argparse
import gzip
import hashlib
import sys
import urllib.request
import zlib
from pathlib import Path

import debian_packages

DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")
PUBLISHER = "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion"
# Of the decompressed contents, which are the same however a mirror has compressed them.
SHA256 = {
    "t10k-images-idx3-ubyte.gz": "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
    "t10k-labels-idx1-ubyte.gz": "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
    "train-images-idx3-ubyte.gz": "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
    "train-labels-idx1-ubyte.gz": "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
}


def missing(folder: Path) -> list[str]:
    return [name for name in SHA256 if not (folder / name).exists()]


def download(source: str, folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for name in missing(folder):
        url = f"{source}/{name}"
        print(f"fetching {url}", file=sys.stderr)
        try:
            with urllib.request.urlopen(url, timeout=60) as response:
                packed = response.read()
            digest = hashlib.sha256(gzip.decompress(packed)).hexdigest()
        except (OSError, EOFError, zlib.error) as error:
            sys.exit(f"cannot get {url}: {error}; put {name} in {folder} and try again")
        if digest != SHA256[name]:
            sys.exit(f"{url} is the wrong file: its contents have SHA-256 {digest}, not {SHA256[name]}")
        partial = folder / f"{name}.partial"
        partial.write_bytes(packed)
        partial.replace(folder / name)
    return folder


def find(cache: Path) -> Path:
    for folder in (DEBIAN_FOLDER, cache):
        if not missing(folder):
            return folder
    debian_packages.install(["dataset-fashion-mnist"])
    return DEBIAN_FOLDER if not missing(DEBIAN_FOLDER) else download(PUBLISHER, cache)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cache", type=Path, help="where fetched files are kept")
    parser.add_argument("--mirror", metavar="URL", help="fetch the files from this folder, and from nowhere else")
    options = parser.parse_args()
    print(download(options.mirror, options.cache) if options.mirror else find(options.cache))


if __name__ == "__main__":
    main()
