"""Lazy imports (PEP 810) inside the libraries of which a report uses a small part.

scikit-learn's packages import all their estimators, and through them most of SciPy. With its imports deferred,
gradient boosting loads 200 modules instead of 800. Python's global switch is not used: pandas and matplotlib depend on
the side effects of their imports.
"""

import sys
from collections.abc import Sequence
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

# The top-level `sklearn` is excluded, because it imports modules that load shared libraries on Windows.
LAZY_IMPORTER_PREFIXES = ("sklearn.", "numpy.f2py", "weasyprint.pdf.fonts")
# It loads the OpenMP runtime, whose threads cannot be limited before that.
EAGER_MODULE = "sklearn.utils._openmp_helpers"


class _LazyModuleNames:
    """A value of `__lazy_modules__` that contains every module name except `EAGER_MODULE`."""

    def __contains__(self, name: object) -> bool:
        return name != EAGER_MODULE


class _LazyImportLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        """Execute `module` with its top-level imports deferred until first use."""
        vars(module)["__lazy_modules__"] = _LazyModuleNames()
        super().exec_module(module)


class _LazyImportFinder(MetaPathFinder):
    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Return a spec with `_LazyImportLoader` for a source module in `LAZY_IMPORTER_PREFIXES`, otherwise None."""
        spec = PathFinder.find_spec(fullname, path) if fullname.startswith(LAZY_IMPORTER_PREFIXES) else None
        if spec is None or not isinstance(spec.loader, SourceFileLoader):
            return None
        spec.loader = _LazyImportLoader(fullname, spec.loader.path)
        return spec


def defer_library_imports() -> None:
    """Make the imports of modules in `LAZY_IMPORTER_PREFIXES` lazy, for the rest of this process."""
    sys.meta_path.insert(0, _LazyImportFinder())
