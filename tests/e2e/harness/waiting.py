import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# Generous: it is only ever used up by a test that fails.
DEFAULT_TIMEOUT = 60.0


def wait_until(look: Callable[[], T | None], what: str, timeout: float = DEFAULT_TIMEOUT) -> T:
    """The first true value that `look` gives."""
    deadline = time.monotonic() + timeout
    while not (found := look()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(0.05)
    return found
