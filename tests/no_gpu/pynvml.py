"""NVIDIA's binding as it is on a machine with no driver, so that no test reaches a real GPU."""

import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path

_elsewhere = [folder for folder in sys.path if Path(folder) != Path(__file__).parent]
_spec = PathFinder.find_spec(__name__, _elsewhere)
sys.modules[__name__] = binding = module_from_spec(_spec)
_spec.loader.exec_module(binding)


def no_driver(*_):
    raise binding.NVMLError(binding.NVML_ERROR_DRIVER_NOT_LOADED)


binding.nvmlInit = binding.nvmlInitWithFlags = no_driver
