"""The contract suite, on the targets of conftest.py."""

from tests.contract.test_targets import *  # noqa: F403
