"""One run's view of the file system: the real files, under a private layer of its own changes.

A file that the run writes at /a/b lies at ROOT/a/b, its *shadow*. A real file that it removes is
only hidden from it. The methods here see the real file system, so call them in `viewing(None)`.
"""

from __future__ import annotations

import errno
import filecmp
import os
import shutil
import stat
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from widelimit._errors import InputError
from widelimit._pytorch.isolation import exemptions
from widelimit._pytorch.isolation.exemptions import is_within

MOST_LINKS = 40  # in one path, as on Linux
CHECKPOINT_SUFFIXES = ".pt", ".pth", ".ckpt", ".safetensors", ".bin", ".pth.tar"


class _Current(threading.local):
    overlay: Overlay | None = None


CURRENT = _Current()


@contextmanager
def viewing(overlay: Overlay | None) -> Iterator[None]:
    """Have this thread see the files through an overlay, or with None as they really are."""
    before, CURRENT.overlay = CURRENT.overlay, overlay
    try:
        yield
    finally:
        CURRENT.overlay = before


def os_error(code: int, path: str) -> OSError:
    return OSError(code, os.strerror(code), path)


def _exists(path: str) -> bool:
    """`os.path.lexists`, without the time of an exception for a path that is not there."""
    return os.access(path, os.F_OK, follow_symlinks=False)


def _remove_whole(path: str) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        os.unlink(path)


class Overlay:
    """Maps the paths that a run names to those that it may use.

    Attributes:
        training: Whether the run has begun to train, after which few reads can be a resumption.
        inputs: The real files that it read before that, and the checkpoints that it read later.
        folders: By descriptor, the folders that it opened.
        environment: The earlier value of each variable that it set, or None if there was none.
    """

    def __init__(self) -> None:
        self.root = os.path.realpath(tempfile.mkdtemp(prefix="widelimit-"))
        self.closed = self.training = False
        self.inputs: set[str] = set()
        self.folders: dict[int, str] = {}
        self.environment: dict[str, str | None] = {}
        self._hidden: set[str] = set()
        self._resolved_folders: dict[str, str] = {}  # a cache, which any change empties
        self._downloads: set[str] = set()
        self._temporary: list[str] = []
        self._caches = exemptions.cache_folders()

    def close(self) -> None:
        self.closed = True
        for path in self.root, *self._temporary:
            _remove_whole(path)

    def adopt(self, path: str) -> None:
        """Let the run really have a temporary file or folder that it is about to make.

        Sockets and native libraries need that. It goes with the run, unless a library keeps it.
        """
        path = os.path.realpath(path)
        in_usual_place = os.path.dirname(path) == os.path.realpath(tempfile.gettempdir())
        if in_usual_place and not os.path.lexists(path):
            keepers = "multiprocessing.util", "datasets.fingerprint", *exemptions.COMPILERS
            kept = exemptions.called_by(keepers) or exemptions.library_is_loading()
            (self._caches if kept else self._temporary).append(path)

    def is_exempt(self, path: str) -> bool:
        """Return whether the run may really change this resolved path."""
        return (
            path in self._downloads
            or exemptions.is_device(path)
            or exemptions.is_compiled_code(path)
            or any(is_within(path, each) for each in (*self._caches, *self._temporary))
        )

    def _is_hidden(self, path: str) -> bool:
        while self._hidden and path != os.sep:
            if path in self._hidden:
                return True
            path = os.path.dirname(path)
        return False

    def place_of(self, path: str) -> str:
        """Return where a resolved path's content is. Nothing need be there."""
        shadow = self.root + path
        if self.closed:
            return path
        if self._is_hidden(path):
            return shadow
        return shadow if _exists(shadow) and not os.path.isdir(path) else path

    def resolve(self, path: str, follow: bool = True) -> str:
        """Return the absolute path without links, but for its last part unless `follow`."""
        if not path:
            raise os_error(errno.ENOENT, path)
        whole = path if os.path.isabs(path) else os.path.join(os.getcwd(), path)
        if is_within(whole, self.root):
            whole = whole.removeprefix(self.root)
        folder, name = os.path.split(whole.rstrip(os.sep))
        start = self._resolved_folders.get(folder) or self._walk(os.sep, folder, True)
        self._resolved_folders[folder] = start
        return self._walk(start, name, follow)

    def _walk(self, start: str, path: str, follow: bool) -> str:
        waiting = [part for part in reversed(path.split(os.sep)) if part]
        done, links = start, 0
        while waiting:
            step = os.path.normpath(os.path.join(done, waiting.pop()))
            place = self.place_of(step)
            if exemptions.is_device(step) or not ((waiting or follow) and os.path.islink(place)):
                done = step
                continue
            if (links := links + 1) > MOST_LINKS:
                raise os_error(errno.ELOOP, path)
            target = os.readlink(place).removeprefix(self.root)
            waiting += [part for part in reversed(target.split(os.sep)) if part]
            done = os.sep if os.path.isabs(target) else done
        return done

    def to_read(self, path: str) -> str:
        place = self.place_of(path)
        may_resume = not self.training or path.endswith(CHECKPOINT_SUFFIXES)
        if place == path and may_resume and os.path.isfile(path) and not self.is_exempt(path):
            self.inputs.add(path)
        return place

    def _check_open(self, path: str) -> None:
        if self.closed:
            raise InputError(
                f"A thread or process that train started would change {path} after its run has "
                "ended. Wait for it in train, or start it before the forecast.",
                argument="train",
            )

    def to_write(self, path: str, keep: bool = False) -> str:
        """Return where to write a resolved path. With `keep`, its present content is put there."""
        self._resolved_folders.clear()
        if self.is_exempt(path):
            if not os.path.lexists(parent := os.path.dirname(path)) and path in self._caches:
                os.makedirs(parent, exist_ok=True)  # which the run may have made as a shadow
            return path
        self._check_open(path)
        place, shadow, parent = self.place_of(path), self.root + path, os.path.dirname(path)
        if not stat.S_ISDIR(os.stat(self.place_of(parent)).st_mode):
            raise os_error(errno.ENOTDIR, path)
        is_new = not (os.path.lexists(place) or os.path.lexists(path))
        if is_new and not self._is_hidden(path) and exemptions.called_by(exemptions.DOWNLOADERS):
            os.makedirs(parent, exist_ok=True)
            self._downloads.add(path)
            return path
        os.makedirs(self.root + parent, exist_ok=True)
        if place == path and os.path.lexists(path):
            if os.path.islink(path):
                os.symlink(os.readlink(path), shadow)
            elif os.path.isdir(path):
                os.makedirs(shadow, exist_ok=True)
            elif not os.path.isfile(path):  # a pipe or a socket, which holds nothing
                return path
            elif keep:
                shutil.copy2(path, shadow)
        return shadow

    def to_create(self, path: str) -> str:
        if os.path.lexists(self.place_of(path)):
            raise os_error(errno.EEXIST, path)
        return self.to_write(path)

    def names_in(self, path: str) -> list[str]:
        place = self.place_of(path)
        names = os.listdir(place)
        if place == path and not self.closed:
            names = [name for name in names if os.path.join(path, name) not in self._hidden]
            if os.path.isdir(self.root + path):
                names += os.listdir(self.root + path)
        return list(dict.fromkeys(names))

    def is_changed(self, path: str) -> bool:
        """Return whether the run may have changed this path, or anything below it."""
        return os.path.lexists(self.root + path) or self._is_hidden(path)

    def remove(self, path: str, folder: bool) -> None:
        self._resolved_folders.clear()
        if self.is_exempt(path):
            (os.rmdir if folder else os.unlink)(path)
            return
        self._check_open(path)
        if stat.S_ISDIR(os.lstat(self.place_of(path)).st_mode) != folder:
            raise os_error(errno.ENOTDIR if folder else errno.EISDIR, path)
        if folder and self.names_in(path):
            raise os_error(errno.ENOTEMPTY, path)
        self._hide(path)

    def _hide(self, path: str) -> None:
        _remove_whole(self.root + path)
        if os.path.lexists(path):
            os.makedirs(self.root + os.path.dirname(path), exist_ok=True)
            self._hidden.add(path)

    def _copy_whole(self, path: str) -> str:
        if stat.S_ISDIR(os.lstat(self.place_of(path)).st_mode) and not self.is_exempt(path):
            for name in self.names_in(path):
                self._copy_whole(os.path.join(path, name))
        return self.to_write(path, keep=True)

    def rename(self, source: str, target: str) -> None:
        is_folder = stat.S_ISDIR(os.lstat(self.place_of(source)).st_mode)
        if source == target:
            return
        if is_within(target, source):
            raise os_error(errno.EINVAL, target)
        moved = self._copy_whole(source)
        if not self.is_exempt(target) and os.path.lexists(self.place_of(target)):
            self.remove(target, is_folder)
        place = self.to_write(target)
        try:
            os.replace(moved, place)
        except OSError as error:
            if error.errno != errno.EXDEV:  # a shadow may be on another disk than a cache
                raise
            shutil.move(moved, place)
        if not self.is_exempt(source):
            self._hide(source)

    def rewritten_inputs(self) -> list[str]:
        """Return the `inputs` that the run went on to change or remove."""
        places = {path: self.place_of(path) for path in sorted(self.inputs)}
        return [
            path
            for path, place in places.items()
            if place != path
            and not (os.path.isfile(place) and filecmp.cmp(path, place, shallow=False))
        ]
