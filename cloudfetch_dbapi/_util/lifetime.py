"""Releasing resources once: on `close`, on collection or at exit, and never after a fork."""

from __future__ import annotations

import _thread
import atexit
import gc
import os
import sys
import threading
import warnings
import weakref
from collections.abc import Callable
from functools import partial

_pending: dict[Cleanup, None] = {}  # in order of creation
_inherited: list[object] = []

# The collector calls back with (phase, info). Python code there would swallow a Ctrl-C that came
# meanwhile, so two built-ins record the call: one for its thread, and one, in `args`, for all.
_collected_here, _last_collection = threading.local(), BaseException("stop", None)
_recorders = [partial(setattr, _collected_here), partial(BaseException.__init__, _last_collection)]
gc.callbacks.extend(_recorders)


def in_collector() -> bool:
    """Whether the caller is a finalizer, which must leave what blocks to `in_background`.

    The collector can run on any thread and under any lock, the embedded endpoint's included.
    """
    phase, info = _last_collection.args
    return phase == "start" and getattr(_collected_here, "start", None) is info


def in_background(action: Callable[[], object], name: str = "cloudfetch-cleanup") -> bool:
    """Run `action` on a new thread, and return whether one could be started. This never waits."""

    def launch() -> None:
        # `threading` would list a bare thread for ever, once that had logged or joined another.
        thread = threading.Thread(target=action, name=name, daemon=True)
        try:
            thread.start()
        except RuntimeError:  # there is no room for a second thread
            action()

    return on_bare_thread(launch)


def on_bare_thread(action: Callable[[], object]) -> bool:
    """Start a thread in one step, and return whether that worked. `Thread.start` is many steps."""
    if sys.is_finalizing():  # before Python 3.12 a thread would start, and never run
        return False
    try:
        _thread.start_new_thread(action, ())
    except RuntimeError:  # no new threads once the interpreter is ending
        return False
    return True


class Cleanup:
    """A finalizer that runs `action` once: when called, when `owner` is collected, or at exit.

    `action` must not refer to `owner`, or that would never be collected. If there is a `warning`,
    it is given as a `ResourceWarning` unless the finalizer was called.
    """

    def __init__(self, owner: object, action: Callable[[], None], warning: str = "") -> None:
        self._warning = warning
        self._action: Callable[[], None] | None = action
        self._lock = threading.RLock()
        self._owner: object = weakref.ref(owner, self._on_collected)
        self.inherited = False  # true in a forked child, where the resources are the parent's
        _pending[self] = None

    @property
    def done(self) -> bool:
        """Whether the action has been run, or has begun."""
        return self._action is None

    def __call__(self) -> None:
        self._warning = ""
        if self.inherited:
            return
        if in_collector():
            in_background(self)
            return
        with self._lock:
            action, self._action, self._owner = self._action, None, None
            try:
                if action:
                    action()
            finally:
                _pending.pop(self, None)

    def _on_collected(self, _: object) -> None:
        warning = "" if self.inherited else self._warning
        in_background(self)
        if warning:
            warnings.warn(warning, ResourceWarning, stacklevel=2)


class _LastExitHandler:
    """An exit handler that runs the pending finalizers after every other handler.

    A program's own handler may still use its connection, even if it was registered before this
    one. Python lets go of its handlers once it has called them all, which runs `__del__`.
    """

    _is_exiting = False

    def __call__(self) -> None:
        self._is_exiting = True

    def __del__(self) -> None:
        if not self._is_exiting:
            return
        cleanups = list(_pending)
        unclosed = [cleanup._warning for cleanup in cleanups if cleanup._warning]
        for cleanup in reversed(cleanups):
            cleanup()
        for recorder in _recorders:  # gevent's thread locals raise from now on
            gc.callbacks.remove(recorder)
        for warning in unclosed:
            warnings.warn(warning, ResourceWarning, stacklevel=1)


def _disown() -> None:
    for cleanup in _pending:
        cleanup.inherited = True
    _inherited.extend(_pending)
    _pending.clear()


atexit.register(_LastExitHandler())
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown)
