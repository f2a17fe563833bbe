"""The one Python file of an export, joined from tokexp's own modules.

transformers 4.53 cannot follow a relative import in a folder whose name has a dot, and a robot imports one file most
easily.
"""

import ast
import inspect
from functools import cache
from typing import Any

from tokexp import arrays
from tokexp.actions.export import ids, processor, values
from tokexp.actions.quantizers import codebook, cosines, dimensions
from tokexp.errors import InputError

# Each needs only numpy and those before it.
PARTS: tuple[Any, ...] = (InputError, arrays, codebook, dimensions, cosines.refinement, ids, values, processor)

_HEAD = '''"""An action tokenizer, written by `tokexp export`. Python 3.10 and numpy are enough to decode with it.

    from processing_tokexp import TokexpActionProcessor
    chunks = TokexpActionProcessor.from_pretrained(folder).decode([ids])
"""

from __future__ import annotations
'''


@cache
def joined_source() -> str:
    imports: dict[str, None] = {}
    bodies = []
    for part in PARTS:
        source = inspect.getsource(part)
        lines: list[str | None] = list(source.splitlines())
        for node in ast.parse(source).body:
            if isinstance(node, ast.Import | ast.ImportFrom):
                lines[node.lineno - 1 : node.end_lineno] = [None] * len(lines[node.lineno - 1 : node.end_lineno])
                if not (statement := ast.unparse(node)).startswith(("from tokexp", "from __future__")):
                    imports[statement] = None
        bodies.append("\n".join(line for line in lines if line is not None))
    return "\n\n\n".join([_HEAD + "\n" + "\n".join(sorted(imports)), *bodies]) + "\n"
