"""With this folder on PYTHONPATH, a process and its children load tokexp._native from the sanitized build."""

import os
import sys
from importlib.util import spec_from_file_location


class SanitizedModule:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name != "tokexp._native":
            return None
        return spec_from_file_location(name, os.environ["TOKEXP_SANITIZED_MODULES"])


sys.meta_path.insert(0, SanitizedModule)
