"""Names an object or a folder in a bucket, and tells such a name from a local path."""

import contextlib
import errno
import functools
import os
import re
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import IO, TYPE_CHECKING, Any, Literal, NamedTuple

from nightgate_core.buckets.connections import Connection, in_parallel
from nightgate_core.buckets.failures import BucketRefusal, missing
from nightgate_core.errors import Code, InputError

if TYPE_CHECKING:
    from obstore import ObjectMeta

    from nightgate_core.buckets.clouds import Client

SCHEMES = ("s3", "gs", "az")
_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+):(/+)(.*)", re.DOTALL)
# `Path` makes one slash of the two after a scheme, and a script may put a folder in front.
_MANGLED_URL = re.compile(r"(?:^|/)([A-Za-z][A-Za-z0-9+]+):/")
_BUCKET_NAME = re.compile(r"[A-Za-z0-9$][A-Za-z0-9._-]*")
_SECRET = re.compile(r"^[^/]*[@:]|[?&](sig|signature|x-(amz|goog)-[a-z-]+)=", re.IGNORECASE)
_SAME_AS = {"s3a": "s3", "s3n": "s3", "gcs": "gs"} | dict.fromkeys(
    ("abfs", "abfss", "wasb", "wasbs", "azure"), "az"
)
# S3's least size of a part, and a little under its greatest number of them.
_PART_BYTES, _MAX_PARTS = 5 << 20, 9000
_PARALLEL_PARTS = 4
_PAGE = 1000  # The most names that S3 gives in one answer.

_connection = functools.cache(Connection)


class Entry(NamedTuple):
    """What the store says about one object. `modified` is by the store's clock."""

    size: int
    modified: float
    etag: str


class Listing(NamedTuple):
    """What is directly inside a folder, by name."""

    folders: list[str]
    files: dict[str, Entry]


_TAG = "nightgate"  # The name of the metadata that holds an object's tag.

Revision = dict[str, Any]  # Names one state of an object, for a write that depends on it.


@dataclass(frozen=True, order=True)
class BucketPath:
    """An object, or a folder of them. Methods that `Path` also has mean the same here.

    A missing object raises `FileNotFoundError`, and any fault of the store a `BucketError`.
    """

    scheme: str
    bucket: str
    key: str = ""

    def __str__(self) -> str:
        return f"{self.scheme}://{self.bucket}/{self.key}".removesuffix("/")

    def __truediv__(self, name: str) -> "BucketPath":
        return replace(self, key=f"{self.key}/{name}".removeprefix("/"))

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2] or self.bucket

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.key).suffix

    @property
    def parent(self) -> "BucketPath":
        return replace(self, key=self.key.rpartition("/")[0])

    def absolute(self) -> "BucketPath":
        return self

    resolve = absolute

    @property
    def connection(self) -> Connection:
        return _connection(self.scheme, self.bucket)

    def _request(self) -> contextlib.AbstractContextManager["Client"]:
        return self.connection.request(str(self))

    @contextlib.contextmanager
    def _reading(self) -> Iterator["Client"]:
        """S3 denies access to a missing object if the caller may not list the whole bucket."""
        try:
            with self._request() as client:
                yield client
        except BucketRefusal as error:
            if (
                error.code == Code.PERMISSION_DENIED
                and self.name not in self.parent.listing().files
            ):
                raise missing(str(self)) from None
            raise

    def listing(self) -> Listing:
        """Takes one request for each thousand names."""
        with self._request() as client:
            found = client.list_with_delimiter(self.key or None)
        folders = [name for key in found["common_prefixes"] if (name := self._relative(key))]
        return Listing(folders, self._entries(found["objects"]))

    def pages(self) -> Iterator[dict[str, Entry]]:
        """Lists everything below this folder, with one request for each page that is taken."""
        with self._request() as client:
            yield from map(self._entries, client.list(self.key or None, chunk_size=_PAGE))

    def walk(self, on_progress: Callable[[], None] = lambda: None) -> dict[str, Entry]:
        """Every object below this folder, by its relative name."""
        files: dict[str, Entry] = {}
        for page in self.pages():
            files |= page
            on_progress()
        # Consoles and TensorFlow mark a folder with an empty object.
        folders = {name[: slash.start()] for name in files for slash in re.finditer("/", name)}
        return {name: e for name, e in sorted(files.items()) if e.size or name not in folders}

    def _entries(self, objects: Any) -> dict[str, Entry]:
        return {name: _entry(meta) for meta in objects if (name := self._relative(meta["path"]))}

    def _relative(self, key: str) -> str:
        return key[len(self.key) :].removeprefix("/")

    def is_dir(self) -> bool:
        with self._request() as client:
            return bool(next(iter(client.list(self.key or None, chunk_size=1)), None))

    def entry(self) -> Entry | None:
        """None if no object has this name."""
        with contextlib.suppress(FileNotFoundError), self._reading() as client:
            return _entry(client.head(self.key)) if self.key else None
        return None

    def tag(self) -> str | None:
        """The tag that the object was written with. None if it has none, or is missing."""
        with contextlib.suppress(FileNotFoundError), self._reading() as client:
            found = client.get(self.key, options={"head": True}).attributes
            return {name.lower(): value for name, value in found.items()}.get(_TAG)
        return None

    def read(self) -> tuple[bytes, Entry, Revision]:
        with self._reading() as client:
            answer = client.get(self.key)
            meta = answer.meta
            return bytes(answer.bytes()), _entry(meta), _revision(meta)

    def read_bytes(self) -> bytes:
        return self.read()[0]

    def read_text(self, encoding: str) -> str:
        return self.read_bytes().decode(encoding)

    def read_part(self, entry: Entry, start: int, end: int) -> Iterator[bytes]:
        """Raises `FileExistsError` if the object is no longer the one that `entry` describes."""
        options: Any = {"if_match": entry.etag} if entry.etag else {}
        if end - start < entry.size:
            options["range"] = (start, end)
        with self._request() as client:
            yield from client.get(self.key, options=options).stream(256 << 10)

    def write_bytes(
        self, content: bytes, *, only_if: Revision | Literal["absent"] | None = None, tag: str = ""
    ) -> Revision:
        """Appears whole or not at all. Raises `FileExistsError` if `only_if` does not hold."""
        mode: Any = "create" if only_if == "absent" else only_if
        with self._request() as client:
            options = {"mode": mode, "attributes": {_TAG: tag} if tag else None}
            return _revision(client.put(self.key, content, use_multipart=False, **options))

    def upload(
        self, source: Path, on_progress: Callable[[], None] = lambda: None, *, tag: str = ""
    ) -> None:
        """Copies a local file here. It appears whole or not at all.

        With a `tag`, it raises `FileExistsError` sooner than replace an object.
        """

        def parts(file: IO[bytes], size: int) -> Iterator[bytes]:
            while part := file.read(size):
                on_progress()
                yield part
            # obstore puts no condition on an upload in parts, so this looks as late as it can.
            # It allows no request on the thread that is feeding it.
            with ThreadPoolExecutor(1) as thread:
                if tag and thread.submit(self.entry).result():
                    raise FileExistsError(errno.EEXIST, "Another writer has made it", str(self))

        with source.open("rb") as file:
            if (size := os.fstat(file.fileno()).st_size) <= _PART_BYTES:
                self.write_bytes(file.read(), only_if="absent" if tag else None, tag=tag)
            else:
                each = max(_PART_BYTES, size // _MAX_PARTS)
                with self._request() as client:
                    client.put(
                        self.key,
                        parts(file, each),
                        attributes={_TAG: tag} if tag else None,
                        chunk_size=each,
                        max_concurrency=_PARALLEL_PARTS,
                    )
        on_progress()

    def unlink(self) -> None:
        """A missing object is no error."""
        with contextlib.suppress(FileNotFoundError), self._request() as client:
            client.delete(self.key)

    def unlink_all(self, names: list[str], on_progress: Callable[[], None] = lambda: None) -> None:
        """Deletes these objects below this folder."""

        def unlink(name: str) -> None:
            (self / name).unlink()
            on_progress()

        in_parallel(unlink, names)


Location = Path | BucketPath


def _entry(meta: "ObjectMeta") -> Entry:
    return Entry(meta["size"], meta["last_modified"].timestamp(), meta["e_tag"] or "")


def _revision(answer: Mapping[str, object]) -> Revision:
    return {key: answer[key] for key in ("e_tag", "version") if answer[key]}


def is_url(text: str) -> bool:
    return bool(_URL.fullmatch(text))


def parse_location(given: str | Location) -> Location:
    """A bucket's URL or a local path. Any other URL is refused, and never taken for a folder."""
    if isinstance(given, BucketPath):
        return given
    text = str(given).removeprefix("file://")
    url = _URL.fullmatch(text)
    if url and url[1].lower() in SCHEMES and url[2] == "//":
        return _bucket_path(url[1].lower(), url[3])
    if found := url or _MANGLED_URL.search(text):  # The rest may hold a password, so is not shown.
        scheme = found[1].lower()
        if meant := (scheme if scheme in SCHEMES else _SAME_AS.get(scheme)):
            raise InputError(f"A path has {found[1]}:/ in it. Write it as {meant}://BUCKET/PATH.")
        raise InputError(
            f"{scheme}:// is not supported. Give a local path, or an s3://, gs:// or az:// URL."
        )
    if "\0" in text:
        raise InputError(f"{text!r} is not a path.")
    return Path(os.path.expanduser(text))  # noqa: PTH111


def require_local(given: str | Path | None, flag: str) -> None:
    """For a flag whose folder is made if it is missing, and must not be made from a URL."""
    if given and _MANGLED_URL.search(str(given)):
        raise InputError(f"{flag} takes a local path, not a URL.")


def _bucket_path(scheme: str, rest: str) -> BucketPath:
    if _SECRET.search(rest):
        raise InputError(
            f"Write the URL as {scheme}://BUCKET/PATH. Keys, signatures, accounts and endpoints "
            "go in the cloud's usual variables, where logs will not show them."
        )
    bucket, _, key = rest.partition("/")
    if not _BUCKET_NAME.fullmatch(bucket):
        raise InputError(f"{bucket!r} is not the name of a bucket. Write {scheme}://BUCKET/PATH.")
    parts = [part for part in key.split("/") if part]
    if {".", ".."} & set(parts) or re.search("[\0-\x1f\x7f\ud800-\udfff]", key):
        raise InputError(
            f"A path in a bucket cannot hold '.', '..' or a control character: {key!r}"
        )
    return BucketPath(scheme, bucket, "/".join(parts))
