"""One service of the shared stack, with other settings for a while."""

from contextlib import contextmanager
from unittest import mock


@contextmanager
def restarted(stack, module, settings):
    name, usual = module.__name__.rpartition(".")[2], module.settings
    try:
        with mock.patch.object(module, "settings", lambda *given: usual(*given) | settings):
            stack.stop(name)
            stack.start(name)
        yield
    finally:
        stack.stop(name)
        stack.start(name)
