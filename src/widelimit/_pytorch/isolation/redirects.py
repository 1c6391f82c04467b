"""What stands in for each function that takes a path, on a thread that has an overlay.

A redirect gets the overlay, the function that it replaces, and that function's arguments.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Iterator
from typing import Any, Literal

from widelimit._pytorch.isolation.overlay import Overlay, viewing

Function = Callable[..., Any]
Redirect = Callable[..., Any]
Use = Literal["look", "read", "write", "update", "create"]
WRITING_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND


def _is_path(value: object) -> bool:
    return isinstance(value, str | bytes | os.PathLike)


def _resolved(overlay: Overlay, path: Any, folder: int | None, follow: bool) -> str:
    name = os.fsdecode(path)
    if folder is not None and not os.path.isabs(name):
        base = overlay.folders.get(folder) or os.readlink(f"/proc/self/fd/{folder}")
        name = os.path.join(base, name)
    return overlay.resolve(name, follow)


def _mapped(
    overlay: Overlay, path: Any, use: Use, folder: int | None = None, follow: bool = True
) -> Any:
    """Return the path to use in place of `path`."""
    if not _is_path(path):
        return path
    with viewing(None):
        resolved = _resolved(overlay, path, folder, follow and use != "create")
        if use == "look":
            place = overlay.place_of(resolved)
        elif use == "read":
            place = overlay.to_read(resolved)
        elif use == "create":
            place = overlay.to_create(resolved)
        else:
            place = overlay.to_write(resolved, keep=use == "update")
        name = os.fsdecode(path)
        if folder is None and os.pardir not in name and place == os.path.abspath(name):
            return path  # as the program spelt it, which its messages then show
    return os.fsencode(place) if isinstance(path, bytes) else place


def _use_in_mode(mode: object) -> Use:
    uses: dict[str, Use] = {"x": "create", "w": "write", "a": "update", "+": "update"}
    return next((use for letter, use in uses.items() if letter in str(mode)), "read")


def path_argument(
    use: Use | None, place: int = 0, keyword: str = "path", follow: bool = True
) -> Redirect:
    """Make a redirect that maps one argument. If `use` is None, the mode after it tells that."""

    def redirect(overlay: Overlay, function: Function, /, *given: Any, **named: Any) -> Any:
        mode = given[place + 1] if len(given) > place + 1 else named.get("mode", "r")
        how = use or _use_in_mode(mode), named.get("dir_fd"), named.get("follow_symlinks", follow)
        if len(given) > place:
            given = *given[:place], _mapped(overlay, given[place], *how), *given[place + 1 :]
        elif keyword in named:
            named[keyword] = _mapped(overlay, named[keyword], *how)
        return function(*given, **named)

    return redirect


def _os_open(
    overlay: Overlay,
    function: Function,
    path: Any,
    flags: int,
    mode: int = 0o777,
    *,
    dir_fd: int | None = None,
) -> int:
    use: Use = "read"
    if flags & os.O_CREAT and flags & os.O_EXCL:
        use = "create"
    elif flags & WRITING_FLAGS:
        use = "write" if flags & os.O_TRUNC and flags & os.O_CREAT else "update"
    place = _mapped(overlay, path, use, dir_fd)
    with viewing(None):
        descriptor: int = function(place, flags, mode, dir_fd=dir_fd)
        overlay.folders.pop(descriptor, None)
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            overlay.folders[descriptor] = _resolved(overlay, path, dir_fd, True)
    return descriptor


class _Entry:
    """An `os.DirEntry` whose content may lie elsewhere than its path says."""

    def __init__(self, name: Any, path: Any, place: str, target: str) -> None:
        self.name, self.path, self._place, self._target = name, path, place, target

    def __fspath__(self) -> Any:
        return self.path

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        with viewing(None):
            return os.lstat(self._target if follow_symlinks else self._place)

    def _is(self, kind: Callable[[int], bool], follow: bool) -> bool:
        try:
            return kind(self.stat(follow_symlinks=follow).st_mode)
        except OSError:
            return False

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return self._is(stat.S_ISDIR, follow_symlinks)

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return self._is(stat.S_ISREG, follow_symlinks)

    def is_symlink(self) -> bool:
        return self._is(stat.S_ISLNK, False)

    def is_junction(self) -> bool:
        return False

    def inode(self) -> int:
        return self.stat(follow_symlinks=False).st_ino


class _Entries:
    """What `os.scandir` returns."""

    def __init__(self, entries: list[_Entry]) -> None:
        self._entries = iter(entries)

    def __iter__(self) -> Iterator[_Entry]:
        return self

    def __next__(self) -> _Entry:
        return next(self._entries)

    def __enter__(self) -> _Entries:
        return self

    def close(self, *_: object) -> None:
        self._entries = iter(())

    __exit__ = close


def _scandir(overlay: Overlay, function: Function, path: Any = None) -> Any:
    path = os.curdir if path is None else path
    with viewing(None):
        is_open = isinstance(path, int)
        folder = _resolved(overlay, os.curdir if is_open else path, path if is_open else None, True)
        if not overlay.is_changed(folder) and (is_open or os.path.isdir(path)):
            return function(path)
        entries = []
        for name in overlay.names_in(folder):
            own = os.path.join(folder, name)
            places = overlay.place_of(own), overlay.place_of(overlay.resolve(own))
            shown = os.fsencode(name) if isinstance(path, bytes) else name
            entries.append(_Entry(shown, shown if is_open else os.path.join(path, shown), *places))
    return _Entries(entries)


def _listdir(overlay: Overlay, _: Function, path: Any = None) -> list[Any]:
    with viewing(None), _scandir(overlay, os.scandir, path) as entries:
        return [entry.name for entry in entries]


def _removal(folder: bool) -> Redirect:
    def redirect(overlay: Overlay, _: Function, path: Any, *, dir_fd: int | None = None) -> None:
        with viewing(None):
            overlay.remove(_resolved(overlay, path, dir_fd, False), folder)

    return redirect


def _rename(overlay: Overlay, _: Function, src: Any, dst: Any, **folders: int | None) -> None:
    with viewing(None):
        source = _resolved(overlay, src, folders.get("src_dir_fd"), False)
        overlay.rename(source, _resolved(overlay, dst, folders.get("dst_dir_fd"), False))


def _link(overlay: Overlay, function: Function, src: Any, dst: Any, **options: Any) -> None:
    """Link to a shadow, since writing through a link to the real file would change that."""
    source = _mapped(overlay, src, "update", options.get("src_dir_fd"))
    function(source, _mapped(overlay, dst, "create", options.get("dst_dir_fd")), **options)


def _connect(overlay: Overlay, function: Function, database: Any, *given: Any, **named: Any) -> Any:
    is_file = database not in ("", ":memory:") and not named.get("uri")
    return function(_mapped(overlay, database, "update") if is_file else database, *given, **named)


def _map_file(
    overlay: Overlay, function: Function, filename: Any, *given: Any, **named: Any
) -> Any:
    shared = given[0] if given else named.get("shared")
    return function(_mapped(overlay, filename, "update" if shared else "read"), *given, **named)


_LOOK, _UPDATE = path_argument("look"), path_argument("update")
# By module, and by name in it. Any other library reaches files through these, or by native code.
REDIRECTS: dict[str, dict[str, Redirect]] = {
    "io": {"open": path_argument(None, keyword="file")},
    "os": {
        "open": _os_open,
        "scandir": _scandir,
        "listdir": _listdir,
        "link": _link,
        "symlink": path_argument("create", 1, "dst"),
        "rmdir": _removal(folder=True),
        **dict.fromkeys(("remove", "unlink"), _removal(folder=False)),
        **dict.fromkeys(("rename", "replace"), _rename),
        **dict.fromkeys(("mkdir", "mkfifo"), path_argument("create")),
        **dict.fromkeys(("lstat", "readlink"), path_argument("look", follow=False)),
        **dict.fromkeys(("stat", "access", "chdir", "statvfs", "getxattr", "listxattr"), _LOOK),
        **dict.fromkeys(("chmod", "chown", "utime", "truncate"), _UPDATE),
        **dict.fromkeys(("setxattr", "removexattr"), _UPDATE),
    },
    "sqlite3": {"connect": _connect},
    "numpy.lib._datasource": {"open": path_argument(None)},
    "torch": {
        "_C.PyTorchFileWriter.__init__": path_argument("write", 1),
        "_C.PyTorchFileReader.__init__": path_argument("read", 1),
        "_C.ScriptModule.save": path_argument("write", 1, "filename"),
        "_C.ScriptModule._save_for_mobile": path_argument("write", 1, "filename"),
        "_C.ScriptFunction.save": path_argument("write", 1, "filename"),
        "_C.import_ir_module": path_argument("read", 1),
        "UntypedStorage.from_file": _map_file,
        "from_file": _map_file,
        "autograd.profiler.profile.export_chrome_trace": path_argument("write", 1),
    },
    "safetensors": {
        "serialize_file": path_argument("write", 1, "filename"),
        "safe_open": path_argument("read", 0, "filename"),
    },
    "h5py": {"File.__init__": path_argument(None, 1, "name")},
    "cv2": {
        "imwrite": path_argument("write", 0, "filename"),
        "imread": path_argument("read", 0, "filename"),
    },
    "pyarrow": {
        **dict.fromkeys(("OSFile", "memory_map"), path_argument(None)),
        "output_stream": path_argument("write", 0, "source"),
    },
    "pyarrow.parquet": {
        "ParquetWriter.__init__": path_argument("write", 1, "where"),
        "read_table": path_argument("read", 0, "source"),
    },
    "pyarrow.feather": {
        "write_feather": path_argument("write", 1, "dest"),
        "read_table": path_argument("read", 0, "source"),
    },
    "pyarrow.csv": {"write_csv": path_argument("write", 1, "output_file")},
    "tokenizers": {"Tokenizer.save": path_argument("write", 1)},
}
