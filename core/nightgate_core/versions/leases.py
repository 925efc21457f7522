"""A lock in a bucket: an object that its holder keeps rewriting. It expires if that stops.

No machine's clock is compared with another's. A lease's age is counted on the store's clock, and
each rewrite depends on the one before, so a holder that was replaced finds that out.
"""

import contextlib
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import IO, Literal, NamedTuple

import msgspec
from msgspec import Struct

from nightgate_core.buckets.failures import BucketError
from nightgate_core.buckets.paths import BucketPath, Revision
from nightgate_core.errors import InputError, NightgateError
from nightgate_core.files import open_locked

RENEW_SECONDS = 5.0
EXPIRY_SECONDS = 30.0  # Six missed renewals.

Clock = Callable[[], float]


class LeaseLost(NightgateError):
    """Another process took the lease, because this one had not renewed it in time."""


class _Content(Struct):
    holder: str = "unknown"
    token: uuid.UUID | None = None
    renewal: int = 0  # Each rewrite must differ from the last, or its ETag would not.


class Holder(NamedTuple):
    """Who has a lease, and when they last renewed it, by the store's clock."""

    name: str
    token: uuid.UUID | None
    renewed: float
    revision: Revision
    has_released: bool


class Lease:
    """One attempt to hold the object at `path`. Once taken, a thread renews it until `stop`."""

    def __init__(self, path: BucketPath, state_dir: Path | None) -> None:
        self.path, self._locks = path, state_dir and state_dir / "leases"
        self._content = _Content(f"process {os.getpid()} on {socket.gethostname()}", uuid.uuid4())
        self._revision: Revision = {}
        self._writing, self._stopped = threading.Lock(), threading.Event()
        self._local_lock: IO[str] | None = None

    def holder(self) -> Holder | None:
        try:
            content, entry, revision = self.path.read()
        except FileNotFoundError:
            return None
        try:
            found = msgspec.json.decode(content, type=_Content)
        except msgspec.DecodeError:
            found = _Content()
        return Holder(found.holder, found.token, entry.modified, revision, not content)

    def is_abandoned(self, holder: Holder, now: Clock) -> bool:
        """A holder on this machine also locks a local file, so its death shows at once."""
        if self._locks and (path := self._locks / str(holder.token)).exists():
            with contextlib.suppress(OSError), open_locked(path):
                path.unlink()
                return True
        return now() - holder.renewed > EXPIRY_SECONDS

    def take(self, abandoned: Holder | None = None) -> bool:
        """Takes a lease that is free, or is still as `abandoned` left it. False if it is not."""
        if self._locks:
            with contextlib.suppress(OSError):  # Without it, others wait for the lease to expire.
                self._locks.mkdir(parents=True, exist_ok=True)
                self._local_lock = open_locked(self._locks / str(self._content.token))
        with contextlib.ExitStack() as unless_taken:
            unless_taken.callback(self._unlock)
            if not self._write(abandoned.revision if abandoned else "absent"):
                return False
            unless_taken.pop_all()
        threading.Thread(target=self._keep, daemon=True).start()
        return True

    def renew(self) -> None:
        """Raises `LeaseLost` unless the lease is still this one's."""
        if not self._write(None):
            raise self._lost()

    def release(self) -> None:
        """Empties the lease, unless it was lost, and then deletes it.

        Only a write can depend on a condition, and a bucket's replica may never get the deletion.
        """
        self.stop()
        self.renew()
        with self._writing:
            try:
                self.path.write_bytes(b"", only_if=self._revision)
            except FileExistsError:
                if not ((holder := self.holder()) and holder.has_released):  # As in `_write`.
                    raise self._lost() from None
        with contextlib.suppress(BucketError):
            self.path.unlink()

    def _lost(self) -> LeaseLost:
        return LeaseLost(
            f"Another run took over {self.path}, because this one was out of touch with the "
            f"bucket for over {EXPIRY_SECONDS:g} s. Nothing was published."
        )

    def stop(self) -> None:
        """Leaves the lease to expire."""
        self._stopped.set()
        self._unlock()

    def _unlock(self) -> None:
        if lock := self._local_lock:
            Path(lock.name).unlink(missing_ok=True)
            lock.close()

    def _keep(self) -> None:
        with contextlib.suppress(LeaseLost):
            while not self._stopped.wait(RENEW_SECONDS):
                with contextlib.suppress(BucketError):
                    self.renew()

    def _write(self, only_if: Revision | Literal["absent"] | None) -> bool:
        with self._writing:
            self._content.renewal += 1
            content, condition = msgspec.json.encode(self._content), only_if or self._revision
            for _ in range(2):
                try:
                    self._revision = self.path.write_bytes(content, only_if=condition)
                    return True
                except (FileExistsError, FileNotFoundError):
                    # An earlier write of ours may have landed although its answer was lost.
                    holder = self.holder()
                    if not holder or holder.token != self._content.token:
                        return False
                    condition = self._revision = holder.revision
            return True


def check_abilities(base: BucketPath) -> Clock:
    """Tries each kind of request that publishing needs, and names the one that fails.

    Returns the store's clock, as a new object's time showed it.
    """
    probe = base / f".nightgate-probe-{uuid.uuid4().hex}"

    def is_refused(only_if: Revision | Literal["absent"]) -> bool:
        try:
            probe.write_bytes(uuid.uuid4().bytes, only_if=only_if)
        except FileExistsError:
            return True
        return False

    step = "write to"
    try:
        first = probe.write_bytes(b"", tag="probe")
        try:
            step = "read from"
            keeps_tags, offset = probe.tag() == "probe", probe.read()[1].modified - time.monotonic()
            step = "make a conditional write in"
            # Of two writes that depend on `first`, only the earlier may succeed.
            obeys = is_refused("absent") and not is_refused(first) and is_refused(first)
            step = "delete from"
        finally:
            probe.unlink()
    except BucketError as error:
        raise type(error)(error.code, f"Publishing must {step} {base}. {error}") from None
    if not obeys:
        raise InputError(
            f"Cannot publish to {base}: its store ignores conditional writes, so two trainers "
            "could take one number. Upgrade the store, or publish to a directory and copy that."
        )
    if not keeps_tags:
        raise InputError(
            f"Cannot publish to {base}: its store drops objects' metadata, by which an upload "
            "knows its own files. Publish to a directory and copy that."
        )
    return lambda: time.monotonic() + offset
