"""Reads the names that converters give tensors: `scope/scope/op`, several joined by ";" where ops were fused."""

import re
from functools import lru_cache
from typing import NamedTuple

from sparsescope.analysis.names.tree import Path
from sparsescope.text import printable

# No real name comes near these, and they bound the work on one that is hostile.
_MOST_CHARACTERS, _MOST_PIECES, _DEEPEST, _LONGEST_PART = 8000, 24, 16, 100

_CONVOLUTIONS = ("CONV_2D", "CONV_3D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV")
_PRODUCTS = ("FULLY_CONNECTED", "BATCH_MATMUL")
_LOOKUPS = ("EMBEDDING_LOOKUP", "GATHER", "GATHER_ND")
# What a framework's op, or a PyTorch class, can become.
_KINDS_OF_OP = (
    (re.compile(r"depthwise(Conv2dNative)?[_\d]*$", re.I), ("DEPTHWISE_CONV_2D",)),
    (re.compile(r"(Conv([123]D)?|convolution|conv_general_dilated|conv2d_transpose)[_\d]*$"), _CONVOLUTIONS),
    (re.compile(r"(Batch)?MatMul|Tensordot|Einsum|Gemm|dot_general"), _PRODUCTS),
)
_KINDS_OF_CLASS = (("Linear", _PRODUCTS), ("Conv", _CONVOLUTIONS + _PRODUCTS), ("Embedding", _LOOKUPS))

# Where the steps inside one layer begin.
_INSIDE_LAYER = re.compile(
    r"(BiasAdd|MatMul|Conv[123]D|Tensordot|MaxPool|AvgPool|FusedBatchNorm(V\d)?|ReadVariableOp|einsum|moments"
    r"|batchnorm|weights_quant|act_quant)(_?\d+)?$|BatchNorm$|.*->"
)
_CALL = re.compile(
    r"(Stateful)?PartitionedCall|serving_default|XlaCallModule|(p?jit|vmap|jvp|remat|checkpoint)\(|jax2tf_"
)
_PREFIX = re.compile(r"^(tf\.(\w+\.)*|onnx_tf_prefix_|\w+::)|__xeno_compat__\d*$")
_SAYS_NOTHING = re.compile(
    r"(tfl|arith|std|vhlo|stablehlo)\.|.*_output$|[\d_:]*$|(Identity|Const|unknown|[io]fm|out(put)?(_tensor)?|tensor"
    r"|BiasAdd|Conv[23]D|(Batch)?MatMul(V\d)?|Relu6?|Add)[_:\d]*(_int8)?$"
)
_TORCH_END = re.compile(r";(\d*|_\w+)$")
_TORCH_PART = re.compile(r"(_*[^_]*(?:_\d+_[A-Z][^_]*)?)_?(.*)", re.S)


class Piece(NamedTuple):
    """One of the framework's ops that a tensor came from."""

    scope: Path
    # The op's own name, or "" if it has none that says anything.
    leaf: str = ""
    # The kinds of op with weights that it can have become.
    kinds: tuple[str, ...] = ()


def pieces(name: str) -> list[Piece]:
    """Those that say something, in the order of the name."""
    if ";" not in name:
        piece = _tensorflow(name[:_MOST_CHARACTERS])
        return [piece] if piece.scope or piece.leaf else []
    read = _torch if _TORCH_END.search(name[-_LONGEST_PART:]) or ";;" in name else _tensorflow
    texts = name[:_MOST_CHARACTERS].split(";", _MOST_PIECES)[:_MOST_PIECES]
    return [piece for text in texts if "/" in text or read is _tensorflow if (piece := read(text)).scope or piece.leaf]


def _tensorflow(text: str) -> Piece:
    """Keras, slim, JAX, ONNX converters and ONE all end a name with the op."""
    above, _, leaf = text.partition("/ReadVariableOp")[0].rpartition("/")
    scope, step = _scope(above)
    leaf, kinds = _leaf(step or leaf[:_LONGEST_PART], bool(scope))
    return Piece(scope, leaf, kinds)


@lru_cache(maxsize=4096)
def _scope(text: str) -> tuple[Path, str]:
    """The layer, and the step inside it if the text goes on to one."""
    scope: list[str] = []
    for part in _parts(text):
        if scope and _INSIDE_LAYER.match(part):
            return tuple(scope), "Einsum" if "->" in part else part
        if _CALL.match(part) or not (part := _PREFIX.sub("", part)):
            continue
        # Slim repeats a scope, and ONNX writes `layer1/layer1.0`.
        if scope and (part == scope[-1] or part.startswith(f"{scope[-1]}.")):
            scope.pop()
        scope.append(part)
    return tuple(scope), ""


@lru_cache(maxsize=4096)
def _leaf(text: str, has_scope: bool) -> tuple[str, tuple[str, ...]]:
    leaf = _PREFIX.sub("", printable(text))
    if not has_scope and (_CALL.match(leaf) or _SAYS_NOTHING.match(leaf)):
        return "", ()
    return leaf, next((kinds for pattern, kinds in _KINDS_OF_OP if pattern.match(leaf)), ())


@lru_cache(maxsize=4096)
def _torch(text: str) -> Piece:
    """Each part is `package.Class_attribute`, and the first is the model itself."""
    scope: list[str] = []
    parent = cls = ""
    for part in _parts("/".join(part.rpartition(".")[2] for part in text.split("/")[1:])):
        found = _TORCH_PART.match(part)
        assert found is not None
        parent, (cls, attribute) = cls, found.groups()
        if attribute.isdigit() and parent == "Sequential":
            scope[-1] += f".{attribute}"
        elif attribute.isdigit():  # the name of the list that holds it is lost
            scope.append(f"{cls}.{attribute}")
        elif attribute in ("intermediate", "output") and parent.endswith("Layer"):  # BERT has no module for the two
            scope += ["mlp", attribute]
        else:
            scope.append(attribute or cls)
    return Piece(tuple(scope), "", next((kinds for word, kinds in _KINDS_OF_CLASS if word in cls), ()))


def _parts(text: str) -> list[str]:
    return [printable(part[:_LONGEST_PART]) for part in text.split("/") if part][-_DEEPEST:]
