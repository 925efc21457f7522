"""This process's local copies of objects, for TensorFlow and the table readers, which need files.

`s3://bucket/key` is copied to `s3/bucket/key` in a private temporary folder. That folder goes when
the process ends or, if it is killed, when the next one starts.
"""

import atexit
import os
import shutil
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from nightgate_core.buckets.connections import in_parallel
from nightgate_core.buckets.failures import BucketError
from nightgate_core.buckets.paths import SCHEMES, BucketPath, Entry, Location
from nightgate_core.errors import Code, InputError
from nightgate_core.files import files_under
from nightgate_core.scratch import ScratchFolder

_PART_BYTES = 16 << 20  # One connection to a cloud carries under 100 MB/s, so parts go in parallel.

_lock = threading.Lock()
_folder: ScratchFolder | None = None
_copied: dict[Path, Entry] = {}
_placeholders: dict[Path, tuple[BucketPath, Entry]] = {}


class ObjectChanged(BucketError):
    """An object was replaced or deleted between its listing and its download."""


def _root() -> Path:
    global _folder
    with _lock:
        if _folder is None:
            _folder = ScratchFolder("nightgate-bucket-")
            atexit.register(remove)
        _folder.restore()
    return _folder.path


def remove() -> None:
    """Deletes every copy. A process that leaves by `os._exit` must call this itself."""
    if _folder:
        _folder.remove()


def new_folder() -> Path:
    """An empty folder on the same disk as the copies, for files that will be uploaded."""
    (folder := _root() / uuid.uuid4().hex).mkdir()
    return folder


def path_of(source: BucketPath) -> Path:
    """Where the copy of an object or a folder goes."""
    return _root() / source.scheme / source.bucket / source.key


def origin(path: Path) -> Location:
    """The object or folder that `path` is a copy of. Any other path stands for itself."""
    if not (_folder and any(path.is_relative_to(_folder.path / scheme) for scheme in SCHEMES)):
        return path
    scheme, bucket, *key = path.relative_to(_folder.path).parts
    return BucketPath(scheme, bucket, "/".join(key))


def with_urls(text: str) -> str:
    """`text` with the path of each copy changed to the URL that the user knows it by."""
    if _folder:
        for scheme in SCHEMES:
            text = text.replace(f"{_folder.path}/{scheme}/", f"{scheme}://")
    return text


def copy_folder(
    source: BucketPath, files: Mapping[str, Entry], on_progress: Callable[[], None] = lambda: None
) -> Path:
    """Makes the folder's copy hold just these files. It downloads only those that have changed."""
    (folder := path_of(source)).mkdir(parents=True, exist_ok=True)
    for name, path in files_under(folder).items():
        if name not in files and not _is_partial(path):
            path.unlink(missing_ok=True)
    wanted = {folder / name: (source / name, entry) for name, entry in files.items()}
    stale = {p: w for p, w in wanted.items() if _copied.get(p) != w[1] or not p.exists()}
    download(stale, on_progress)
    _copied.update({path: entry for path, (_, entry) in stale.items()})
    return folder


def remove_folder(source: BucketPath) -> None:
    folder = path_of(source)
    for path in folder.rglob("*"):
        _copied.pop(path, None)
    shutil.rmtree(folder, ignore_errors=True)


def add_placeholders(objects: Mapping[BucketPath, Entry]) -> None:
    """Makes a file with each object's size and time. It takes no space until `fill` is called."""
    for source, entry in objects.items():
        if (path := path_of(source)) in _placeholders or path in _copied:
            continue
        with _new_file(path, source).open("wb") as file:
            file.truncate(entry.size)
        os.utime(path, (entry.modified, entry.modified))
        _placeholders[path] = source, entry


def fill(paths: Iterable[Path]) -> None:
    """Downloads those of these files that are placeholders."""
    if not _placeholders:
        return
    download(wanted := {path: _placeholders[path] for path in paths if path in _placeholders})
    _copied.update({path: _placeholders.pop(path)[1] for path in wanted})


def download(
    wanted: Mapping[Path, tuple[BucketPath, Entry]], on_progress: Callable[[], None] = lambda: None
) -> None:
    """Copies each object to its path, where it appears whole and with the object's time."""
    partial = {path: path.with_name(f".{uuid.uuid4().hex}.partial") for path in wanted}

    def copy(part: tuple[Path, int]) -> None:
        path, start = part
        source, entry = wanted[path]
        end = min(start + _PART_BYTES, entry.size)
        with partial[path].open("r+b") as file:
            file.seek(start)
            try:
                for chunk in source.read_part(entry, start, end):
                    file.write(chunk)
                    on_progress()
            except (FileExistsError, FileNotFoundError):
                pass
            if file.tell() != end:
                raise ObjectChanged(Code.UNAVAILABLE, f"{source} changed while it was being read.")

    try:
        for path, (source, _) in wanted.items():
            _new_file(partial[path], source).touch()
        sizes = {path: entry.size for path, (_, entry) in wanted.items()}
        in_parallel(
            copy, ((p, at) for p, size in sizes.items() for at in range(0, size, _PART_BYTES))
        )
        for path, (source, entry) in wanted.items():
            os.utime(partial[path], (entry.modified, entry.modified))
            partial.pop(path).replace(_new_file(path, source))
    except OSError as error:
        reason = f"{error.strerror}. Files from a bucket are copied there, and TMPDIR moves that"
        raise OSError(error.errno, reason, tempfile.gettempdir()) from error
    finally:
        for path in partial.values():
            path.unlink(missing_ok=True)


def _is_partial(path: Path) -> bool:
    return path.name.startswith(".") and path.suffix == ".partial"


def _new_file(path: Path, source: BucketPath) -> Path:
    """Makes the folder for `path`. Only in a bucket can one name be a file and a folder."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.is_dir():
            return path
    except (FileExistsError, NotADirectoryError):
        pass
    raise InputError(f"A name in {source} is that of both an object and a folder. Rename one.")
