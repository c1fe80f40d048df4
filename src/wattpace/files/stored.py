"""What every file that wattpace stores has: a format number, and no half-written state.

The guard process imports this, so it uses the standard library alone.
"""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from wattpace.errors import InputError


def read_versioned(
    path: Path,
    version: int,
    remedy: str,
    *,
    needs: Callable[[dict[str, Any]], object] = bool,
    read: Callable[[Path], bytes] = Path.read_bytes,
) -> dict[str, Any] | None:
    """The JSON object in a file of this format, or None where there is no file.

    Args:
        remedy: What the user should do about a file that is damaged or is not ours.
        needs: Looks up the keys that the caller counts on.
    """
    try:
        record: dict[str, Any] = json.loads(read(path))
        if (found := record["format"]) == version:
            needs(record)
            return record
    except FileNotFoundError:
        return None
    except OSError as error:
        raise InputError(f"{path} cannot be used ({error.strerror}): {remedy}") from error
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"{path} is damaged or is not wattpace's: {remedy}") from error
    raise InputError(f"{path} has format {found!r:.20}: upgrade wattpace to read it")


def replace_file(
    path: Path,
    content: bytes,
    *,
    within: int | None = None,
    mode: int = 0o666,
    durable: bool = True,
) -> None:
    """Put the content in place in one step, or raise OSError and leave what was there.

    Args:
        within: An open folder, in which `path` is a name.
        durable: Whether it must survive a power cut. It survives a kill either way.
    """
    draft = f"{path}.{os.getpid()}.draft"

    def remove_draft() -> None:
        with suppress(OSError):
            os.unlink(draft, dir_fd=within)

    remove_draft()
    try:
        with open(draft, "xb", opener=partial(os.open, mode=mode, dir_fd=within)) as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(draft, path, src_dir_fd=within, dst_dir_fd=within)
    except BaseException:
        remove_draft()
        raise
    if durable:
        with suppress(OSError):  # some file systems cannot sync a folder
            folder = os.open(path.parent, os.O_DIRECTORY, dir_fd=within)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
