"""The mask of allowed ids, for `generate` of transformers. It imports neither that library nor torch."""

from typing import Any

import numpy as np

from tokexp.actions.sampling import Cursor, Cursors, Placement
from tokexp.errors import InputError


class ActionLogitsProcessor:
    """Lets each row of a batch go on only to a whole chunk, and then only with the model's id `end`.

    `cursor` stands at the start of a chunk, and the chunk's ids begin at column `start` of the model's sequences.
    """

    def __init__(self, cursor: Cursor, placement: Placement, *, start: int, end: int) -> None:
        placement.mask(cursor.allowed())  # refuses another tokenizer's placement
        if not 0 <= end < placement.model_vocab_size or end in placement.model_ids:
            raise InputError(f"end={end} must be an id of the model that is no action token, such as its end of text.")
        self._first, self._placement, self._start, self._end = cursor.copy(), placement, start, end
        self._rows: dict[bytes, int] = {}  # of the last call's sequences, which a beam search reorders
        self._cursors = Cursors.of([cursor])
        self._allowed = self._cursors.allowed()

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        if scores.shape[1] < self._placement.model_vocab_size:
            raise InputError(
                f"The model has {scores.shape[1]} ids, and the placement needs {self._placement.model_vocab_size}. "
                "Grow the model with resize_token_embeddings."
            )
        if input_ids.shape[1] < self._start:
            return scores
        self._follow(self._placement.own_ids(input_ids[:, self._start :].numpy(force=True)))
        columns = input_ids.new_tensor(np.append(self._placement.model_ids, self._end))
        allowed = input_ids.new_tensor(np.column_stack([self._allowed, self._cursors.done])).bool()
        masked = scores.new_full(scores.shape, -np.inf)
        masked[:, columns] = scores[:, columns].masked_fill(~allowed, -np.inf)
        return masked

    def _follow(self, sequences: Any) -> None:
        parents = [self._rows.get(row[:-1].tobytes(), -1) for row in sequences]
        if sequences.shape[1] and min(parents) >= 0:
            cursors, allowed, last = self._cursors.select(parents), self._allowed[parents], sequences[:, -1]
            # With fewer allowed ids than beams, a search also keeps beams that scored -inf. Any id will do for them.
            is_alive = (last >= 0) & allowed[np.arange(len(last)), last]
            cursors.push(np.where(is_alive, last, allowed.argmax(axis=1)))
        else:
            cursors = Cursors.of([self._first] * len(sequences))
            try:
                for column in sequences.T:
                    cursors.push(column)
            except InputError as error:
                raise InputError(
                    f"The ids from column {self._start} on begin no chunk. Set start to the prompt's padded length."
                ) from error
        self._cursors, self._allowed = cursors, cursors.allowed()
        self._rows = {row.tobytes(): index for index, row in enumerate(sequences)}
