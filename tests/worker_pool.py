"""A pool of loaded hosts, which the tests of one process share. Loading a host takes longer than most checks."""

from contextlib import ExitStack

#: Limits the memory that idle hosts use.
_MAX_IDLE_COUNT = 6


class WorkerPool:
    def __init__(self):
        #: `(key, resource, stack that closes it)`, with the least recently used first.
        self._idle = []

    def acquire_resource(self, key, open_resource, stack):
        """Return an idle resource with `key`, else `open_resource(its_stack)`. Closing `stack` releases it."""
        if item := next((item for item in self._idle if item[0] == key), None):
            self._idle.remove(item)
        else:
            with ExitStack() as resource_stack:
                item = key, open_resource(resource_stack), resource_stack.pop_all()
        stack.callback(self._release_item, item)
        return item[1]

    def _release_item(self, item):
        self._idle.append(item)
        if len(self._idle) > _MAX_IDLE_COUNT:
            self._idle.pop(0)[2].close()

    def close(self):
        while self._idle:
            self._idle.pop()[2].close()
