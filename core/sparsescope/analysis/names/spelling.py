"""Turns the parts of a name into text that is short enough and that nothing else has."""

import re
from functools import lru_cache

from sparsescope.model import Op
from sparsescope.text import printable

LONGEST = 48
_SHORTEST_PART = 9
_NUMBER = re.compile(r"[._]?\d{1,4}$")
_WORDS = {
    "AVERAGE_POOL_2D": "avg_pool",
    "BATCH_MATMUL": "matmul",
    "BIDIRECTIONAL_SEQUENCE_LSTM": "bilstm",
    "BIDIRECTIONAL_SEQUENCE_RNN": "birnn",
    "CONCATENATION": "concat",
    "CONV_2D": "conv",
    "DEPTHWISE_CONV_2D": "depthwise",
    "DYNAMIC_UPDATE_SLICE": "update",
    "EMBEDDING_LOOKUP": "embedding",
    "FULLY_CONNECTED": "fc",
    "MAX_POOL_2D": "max_pool",
    "SCALED_DOT_PRODUCT_ATTENTION": "sdpa",
    "SQUARED_DIFFERENCE": "sq_diff",
    "STRIDED_SLICE": "slice",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "lstm",
    "UNIDIRECTIONAL_SEQUENCE_RNN": "rnn",
}


def kind_word(op: Op) -> str:
    """What an op is called for want of a name."""
    if op.kind == "STABLEHLO_COMPOSITE":
        return _word(str(op.option("name") or "")[-LONGEST:].rpartition(".")[2] or "composite")
    return _word(op.custom_code[:LONGEST] if op.kind == "CUSTOM" and op.custom_code else op.kind)


@lru_cache(maxsize=1024)
def _word(kind: str) -> str:
    return _WORDS.get(kind.upper()) or printable(kind.lower()).replace("/", "_")


@lru_cache(maxsize=1024)
def fitted(name: str, room: int) -> str:
    """The name in `room` characters: its longest parts are cut, and outer ones left out if that is not enough."""
    if len(name) <= room:
        return name
    parts = name.split("/")
    while True:
        # The last part says the most, so it is cut only when it is alone, or too long even then.
        for width in range(min(room, max(map(len, parts))), _SHORTEST_PART - 1, -1):
            name = "/".join([*(_cut(part, width) for part in parts[:-1]), _cut(parts[-1], room)])
            if len(name) <= room:
                return name
        if len(parts) == 1:
            return _cut(parts[0], room)
        plain = (n for n, part in enumerate(parts[:-1]) if not _NUMBER.search(part))
        del parts[next(plain, 0)]


def _cut(part: str, width: int) -> str:
    """Keeps the number at the end, which tells layers apart."""
    if len(part) <= width:
        return part
    number = found[0] if (found := _NUMBER.search(part)) else ""
    return part[: width - len(number)].rstrip("_.") + number


class Register:
    """Hands out names. A repeat gets `_1`, `_2` and so on, and a repeat in another subgraph `@` and its number."""

    def __init__(self) -> None:
        self._subgraphs: dict[str, int] = {}
        self._repeats: dict[tuple[str, int], int] = {}

    def reserve(self, name: str, subgraph: int) -> None:
        self._subgraphs.setdefault(name, subgraph)

    def claim(self, wanted: str, subgraph: int, room: int = LONGEST) -> str:
        repeat = self._repeats.get((wanted, subgraph), 0)
        while True:
            end = f"_{repeat}" if repeat else ""
            name = fitted(wanted, room - len(end)) + end
            repeat += 1
            if self._subgraphs.get(name, subgraph) != subgraph:
                end += f"@{subgraph}"
                name = fitted(wanted, room - len(end)) + end
            if name not in self._subgraphs:
                self._subgraphs[name] = subgraph
                self._repeats[wanted, subgraph] = repeat
                return name
