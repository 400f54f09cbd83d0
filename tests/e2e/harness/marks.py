from typing import Any

import pytest


def slow(*values: object, id: str | None = None) -> Any:
    """Parameters that only scripts/release-test runs. Other cases must cover the same behaviour."""
    return pytest.param(*values, id=id, marks=pytest.mark.slow)
