"""Patterns that the native core does not know. The regex package marks their matches, and the core cuts at the marks.

regex holds the GIL, so a large corpus is marked by this module run as child processes. Unlike multiprocessing, those
do not import the caller's script again. They import nothing heavy.
"""

import os
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice

import regex

from tokexp.errors import InputError

# With surrogateescape this mark becomes the byte 0xFF. UTF-8 holds neither that nor the separator.
_MARKED_MATCH = "\udcff\\g<0>\udcff"
_SEPARATOR = b"\xfe"
_BATCH_BYTES = 2**21  # several times a child's start-up in work
_REFUSED = 2
# A sound pattern takes under a microsecond a byte.
_PATIENCE_SECONDS = 5.0
_PATIENCE_SECONDS_PER_BYTE = 2e-5


class Marker:
    def __init__(self, pattern: str) -> None:
        try:
            self._pattern = regex.compile(pattern)
        except (regex.error, ValueError, OverflowError, RecursionError) as error:
            raise InputError(
                f"tokenizer.pattern={pattern} is not a regular expression ({error}). "
                "Mend it; on the command line, put it in quotes."
            ) from None
        # Watching the clock triples the time, so it is done only for what backtracks without end: a repeated group.
        self._is_timed = regex.search(r"\)[*+{]", pattern) is not None

    def __call__(self, document: bytes) -> bytes:
        patience = _PATIENCE_SECONDS + _PATIENCE_SECONDS_PER_BYTE * len(document) if self._is_timed else None
        try:
            marked = self._pattern.sub(_MARKED_MATCH, document.decode(), concurrent=False, timeout=patience)
        except TimeoutError:
            raise InputError(
                f"tokenizer.pattern={self._pattern.pattern} backtracks for too long on this text. "
                "Remove nested repeats from it, or make them possessive (++)."
            ) from None
        return marked.encode(errors="surrogateescape")

    def mark_all(self, documents: Iterable[bytes], processes: int) -> Iterator[list[bytes]]:
        """The marked documents in batches, in order."""
        batches = _batches(documents)
        first = list(islice(batches, 2))
        if processes == 1 or len(first) < 2:
            yield from (list(map(self, batch)) for batch in chain(first, batches))
            return
        children: deque[subprocess.Popen[bytes]] = deque()
        try:
            for batch in chain(first, batches):
                done = [_collect(children)] if len(children) == processes else []
                children.append(_start([self._pattern.pattern.encode(), *batch]))
                yield from done
            while children:
                yield _collect(children)
        finally:
            for child in children:
                with child:
                    child.kill()


def _batches(documents: Iterable[bytes]) -> Iterator[list[bytes]]:
    stream = iter(documents)
    for first in stream:
        batch, size = [first], len(first)
        while size < _BATCH_BYTES and (document := next(stream, None)) is not None:
            batch.append(document)
            size += len(document) + 1
        yield batch


def _start(pattern_and_documents: list[bytes]) -> subprocess.Popen[bytes]:
    with tempfile.TemporaryFile() as request:  # a pipe would make the caller wait for the child's start-up
        request.write(_SEPARATOR.join(pattern_and_documents))
        request.seek(0)
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        command = [sys.executable, "-P", "-m", __name__]
        return subprocess.Popen(command, stdin=request, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=environment)


def _collect(children: deque[subprocess.Popen[bytes]]) -> list[bytes]:
    output, complaint = children[0].communicate()
    status = children.popleft().returncode
    if status == _REFUSED:
        raise InputError(output.decode())
    if status:
        raise RuntimeError(f"A process that splits text ended with status {status}. {complaint.decode()}")
    return output.split(_SEPARATOR)


def _serve() -> None:
    pattern, *documents = sys.stdin.buffer.read().split(_SEPARATOR)
    try:
        sys.stdout.buffer.write(_SEPARATOR.join(map(Marker(pattern.decode()), documents)))
    except InputError as error:
        sys.stdout.buffer.write(str(error).encode())
        sys.exit(_REFUSED)


if __name__ == "__main__":
    _serve()
