"""Cases that repeat a costly check on another engine, store or release. Only `make test-all` runs them."""

import pytest


def repeat(*values, **options):
    return pytest.param(*values, marks=pytest.mark.repeat, **options)
