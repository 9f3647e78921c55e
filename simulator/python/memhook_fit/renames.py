"""Lets the job rename a folder of the user's, which an overlay without privileges refuses."""

from __future__ import annotations

import errno
import functools
import os
import shutil
from typing import Any, Callable


def _copying(rename: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(rename)
    def rename_or_copy(src: Any, dst: Any, **folders: Any) -> None:
        try:
            rename(src, dst, **folders)
        except OSError as error:
            if error.errno != errno.EXDEV or folders or not os.path.isdir(src):
                raise
            if os.path.lexists(dst):
                os.rmdir(dst)
            shutil.copytree(src, dst, symlinks=True)
            shutil.rmtree(src)

    return rename_or_copy


def allow_for_folders() -> None:
    if os.environ.get("MEMHOOK_FIT_OVERLAY"):
        os.rename, os.replace = _copying(os.rename), _copying(os.replace)
