"""Confines an exception in a store listener to the collector that subscribed it."""

import contextlib
from collections.abc import Callable, Hashable, Iterator

from gpustall.domain.objects import Record

type Listener[R: Record] = Callable[[R | None, R | None, bool], None]

# The maximum number of errors that are stored for one owner.
_MAX_ERRORS = 1000


class ListenerGuard:
    """Records listeners' errors by owner.

    A listener that raises has missed an object, so its owner is down until that object changes or is deleted.
    """

    def __init__(self) -> None:
        # The owner that is subscribing or diagnosing now: a collector's name, or the builder of a shared analysis.
        self.owner: Hashable = None
        self._dependencies: dict[Hashable, set[Hashable]] = {}
        # By owner, then by listener and object key. The key is None for a deletion, whose error is raised only once.
        self._errors: dict[Hashable, dict[tuple[object, Hashable], Exception]] = {}

    @contextlib.contextmanager
    def use_shared_owner(self, owner: Hashable) -> Iterator[None]:
        """Assigns listeners subscribed in the block to `owner`. Their errors affect every owner that enters it."""
        outer_owner, self.owner = self.owner, owner
        try:
            yield
        finally:
            self.owner = outer_owner
            self._dependencies.setdefault(outer_owner, set()).update({owner}, self._dependencies.get(owner, ()))

    def wrap_listener[R: Record](self, listener: Listener[R]) -> Listener[R]:
        errors = self._errors.setdefault(self.owner, {})

        def call_listener(old: R | None, new: R | None, is_initial: bool) -> None:
            if errors and old is not None:
                errors.pop((listener, old.key), None)
            try:
                listener(old, new, is_initial)
            except Exception as error:
                if len(errors) < _MAX_ERRORS:
                    errors[listener, new and new.key] = error

        return call_listener

    def raise_listener_error(self) -> None:
        """Raises the error of one of the current owner's listeners, if it has not cleared."""
        for owner in (self.owner, *self._dependencies.get(self.owner, ())):
            errors = self._errors.get(owner, {})
            for key, error in errors.items():
                if key[1] is None:
                    del errors[key]
                raise RuntimeError(f"a store listener raised {type(error).__name__}: {error}") from error
