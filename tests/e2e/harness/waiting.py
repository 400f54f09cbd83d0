import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# Generous, because only a failing test waits this long.
DEFAULT_TIMEOUT = 60.0


def wait_until(condition: Callable[[], T | None], what: str, timeout: float = DEFAULT_TIMEOUT) -> T:
    """Polls `condition`, and returns its first true value."""
    deadline = time.monotonic() + timeout
    while not (found := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(0.05)
    return found
