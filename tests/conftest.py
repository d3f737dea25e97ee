"""Set-up for every test. HYPOTHESIS_PROFILE=long searches far longer than the default, `quick`."""

import os
import tempfile

from hypothesis import HealthCheck, settings

from tests.gpus import gpu  # noqa: F401  a fixture

_shared = settings(deadline=None, suppress_health_check=list(HealthCheck))
settings.register_profile("quick", _shared, max_examples=60, derandomize=True)
settings.register_profile("long", _shared, max_examples=5000, derandomize=False, print_blob=True)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "slow: takes more than a couple of seconds. The others must stay under five minutes in all"
    )
    config.addinivalue_line("markers", "gpu: runs kernels on each GPU that is present, or checks them without one")
    # Machine code from an earlier run must not stand in for this one's, and the user's cache is left alone.
    # The workers of pytest-xdist inherit the setting, and so compile each kernel once between them.
    if hasattr(config, "workerinput"):
        return
    cache = tempfile.TemporaryDirectory(prefix="halidepy-cache-")
    config.add_cleanup(cache.cleanup)
    os.environ["HALIDEPY_CACHE_DIR"] = cache.name
