"""Runs at the start of each of SGLang's processes, and stands in for two things that it imports and never uses.

PyPI has no CPU build of `sgl_kernel`. On a CPU without AMX, SGLang imports those kernels and then uses plain torch.
"""

import importlib.abc
import importlib.machinery
import sys
import types

_STAND_INS = (
    "sgl_kernel",
    "torchvision._meta_registrations",  # It registers operators that PyPI's build has only beside a CUDA torch.
)


class _Module(types.ModuleType):
    def __getattr__(self, name):
        # SGLang has its own replacement for scalar_type, which it uses only when the import fails.
        if name.startswith("__") or name == "scalar_type":
            raise AttributeError(name)

        def missing(*_, **__):
            raise NotImplementedError(f"{self.__name__}.{name} is a stand-in, and SGLang was not expected to call it")

        return missing


class _Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name, path, target=None):
        if name.startswith(_STAND_INS) and name != "sgl_kernel.scalar_type":
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec):
        return _Module(spec.name)

    def exec_module(self, module):
        pass


sys.meta_path.insert(0, _Importer())
