"""The kernel's one-line files, and its lists of CPUs."""

import os
from collections.abc import Callable, Iterable
from functools import partial
from itertools import groupby
from pathlib import Path

from wattpace.errors import InputError

CPU_FOLDER = "sys/devices/system/cpu"
_PAGE_BYTES = 4096


def checked_root(root: Path) -> Path:
    """The folder that holds `sys`, in the one spelling that journals and claims use."""
    if not (root / "sys").is_dir():
        raise InputError(f"--root is {root}, which has no sys folder: name the folder above sys")
    return root.resolve()


def read(path: Path | str) -> str | None:
    """The file's first line, or None where it is missing or cannot be read."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return _first_line(os.read(descriptor, _PAGE_BYTES))
        finally:
            os.close(descriptor)
    except OSError:
        return None


def read_all(path: Path | str) -> str | None:
    """The whole file, or None where it is missing or cannot be read."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            pages = iter(partial(os.read, descriptor, _PAGE_BYTES), b"")
            return b"".join(pages).decode(errors="replace")
        finally:
            os.close(descriptor)
    except OSError:
        return None


def _first_line(content: bytes) -> str:
    return content.partition(b"\n")[0].decode(errors="replace").strip()


def read_int(path: Path | str) -> int | None:
    """The file's number, or None where it holds none."""
    try:
        return int(read(path) or "")
    except ValueError:
        return None


def write(path: Path | str, value: object) -> None:
    """Send the value in one write, as the kernel requires."""
    descriptor = os.open(path, os.O_WRONLY | os.O_NOFOLLOW)
    try:
        # Cut afterwards, so that a plain file under --root is never empty. The kernel ignores it.
        os.ftruncate(descriptor, os.write(descriptor, f"{value}\n".encode()))
    finally:
        os.close(descriptor)


def write_if(path: str, value: str, permits: Callable[[str], bool]) -> None:
    """Write if `permits` accepts what the file holds. Half the cost of a read and a write."""
    descriptor = os.open(path, os.O_RDWR | os.O_NOFOLLOW)
    try:
        content = os.read(descriptor, _PAGE_BYTES)
        if permits(_first_line(content)):
            length = os.pwrite(descriptor, f"{value}\n".encode(), 0)
            if length < len(content):
                os.ftruncate(descriptor, length)
    finally:
        os.close(descriptor)


def parse_cpus(text: str | None) -> frozenset[int]:
    """The CPUs in a list such as `0-3,8` or `0 1 2`."""
    spans = (item.partition("-") for item in (text or "").replace(",", " ").split())
    return frozenset(cpu for low, _, high in spans for cpu in range(int(low), int(high or low) + 1))


def format_cpus(cpus: Iterable[int]) -> str:
    """The list as the kernel prints it."""
    runs = groupby(enumerate(sorted(cpus)), key=lambda pair: pair[1] - pair[0])
    spans = ([cpu for _, cpu in run] for _, run in runs)
    return ",".join(f"{span[0]}-{span[-1]}" if span[1:] else str(span[0]) for span in spans)
