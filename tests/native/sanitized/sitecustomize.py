"""With this folder on PYTHONPATH, a process and its children load tokexp._native from the sanitized build."""

import os
import sys
from importlib.machinery import PathFinder


class SanitizedModules:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if not name.startswith("tokexp._native."):
            return None
        spec = PathFinder.find_spec(name, [os.environ["TOKEXP_SANITIZED_MODULES"]])
        if spec is None:
            raise ModuleNotFoundError(f"The sanitized build has no {name}", name=name)
        return spec


sys.meta_path.insert(0, SanitizedModules)
