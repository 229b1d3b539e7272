"""The contract suite, on the sources of conftest.py."""

from tests.contract.test_sources import *  # noqa: F403
