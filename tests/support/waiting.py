import time


def until(condition, timeout=90, pause=0.05):
    """The condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(pause)
    return value
