"""Tells people what happened, in the log and by webhook."""

import contextlib
import queue
import threading
import time
from collections.abc import Iterable, Iterator

from nightgate_core import webhook
from nightgate_core.errors import NightgateError
from nightgate_serving.ipc.report import Alert
from nightgate_serving.telemetry import logs

_MAX_WAITING_POSTS = 100


class Notifier:
    """Posts to the webhook from a thread, so that a slow receiver holds nothing up."""

    def __init__(self, url: str | None) -> None:
        self._url = url
        self._posts: queue.Queue[tuple[str, dict[str, object]]] = queue.Queue(_MAX_WAITING_POSTS)
        if url:
            threading.Thread(target=self._post_all, args=(url,), daemon=True).start()

    def tell(self, text: str, *, is_good: bool = False, **details: object) -> None:
        (logs.info if is_good else logs.warning)(text, **details)
        if self._url:
            with contextlib.suppress(queue.Full):
                self._posts.put_nowait((text, details))

    def _post_all(self, url: str) -> None:
        while True:
            try:
                webhook.post(url, *self._posts.get())
            except NightgateError as error:
                logs.warning(str(error), event="webhook_failed")


class Alerts:
    """One model's standing alerts. Each is told once, however long it stands."""

    def __init__(self, model: str, notifier: Notifier) -> None:
        self._model, self._notifier = model, notifier
        self._standing: dict[str, Alert] = {}
        self._told: set[tuple[str, str]] = set()

    def __iter__(self) -> Iterator[Alert]:
        return iter(self._standing.values())

    def update(
        self, kind: str, message: str | None, *, subjects: Iterable[str] | None = None
    ) -> None:
        """None clears it. With `subjects`, it is told only if one of them has never been told."""
        earlier = self._standing.pop(kind, None)
        if message is None:
            if earlier and kind == "storage":
                self._tell("recovered", "Its directory is back.", is_good=True)
            return
        self._standing[kind] = Alert(kind, message, earlier.since if earlier else time.time())
        keys = {(kind, subject) for subject in subjects or ()}
        if keys - self._told or (subjects is None and not earlier):
            self._told |= keys
            self._tell(kind, message, is_good=False)

    def start_afresh(self) -> None:
        """For when another version goes live."""
        self._standing = {
            k: a for k, a in self._standing.items() if k in ("storage", "limits", "pin", "requests")
        }
        self._told.clear()

    def _tell(self, kind: str, message: str, *, is_good: bool) -> None:
        text = f"{self._model}: {message}"
        self._notifier.tell(text, is_good=is_good, event="alert", kind=kind, model=self._model)
