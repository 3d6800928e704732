"""Installs Debian packages where that needs no password."""

import os
import shutil
import subprocess
import sys


def are_installed(packages: list[str]) -> bool:
    if not shutil.which("dpkg-query"):
        return False
    query = ["dpkg-query", "--show", "--showformat=${db:Status-Status} ", *packages]
    found = subprocess.run(query, capture_output=True, text=True, check=False)
    return found.returncode == 0 and set(found.stdout.split()) == {"installed"}


def install(packages: list[str]) -> bool:
    """Whether they are there afterwards."""
    apt = ["apt-get", "-qq"] if os.geteuid() == 0 else ["sudo", "--non-interactive", "apt-get", "-qq"]
    if not are_installed(packages) and shutil.which("apt-get") and shutil.which(apt[0]):
        for action in (["update"], ["install", "--yes", "--no-install-recommends", *packages]):
            subprocess.run([*apt, *action], stdout=sys.stderr, check=False)
    return are_installed(packages)
