"""The versions that a report's numbers depend on."""

import platform
from functools import cache
from importlib.metadata import version

FITTING_LIBRARIES = ("fitbrief", "numpy", "scipy", "scikit-learn", "statsmodels")
_get_installed_version = cache(version)  # each call would parse the distribution's metadata


def get_versions() -> dict[str, str]:
    """Return the versions of Python and of the libraries that affect the fitted results."""
    return {name: _get_installed_version(name) for name in FITTING_LIBRARIES} | {
        "Python": platform.python_version()
    }
