"""Bounds on what a file may declare. Each is far above any real model."""

from sparsescope.errors import ModelError

FILE_BYTES = 64 << 30
SUBGRAPHS = 100_000
OPS = 1_000_000
TENSORS = 2_000_000
RANK = 32
DECODED_SPARSE_BYTES = 2 << 30
# A larger sparse tensor must store at least one element in this many, so a tiny file costs little.
SPARSE_EXPANSION = 100_000
FREELY_DECODED_BYTES = 64 << 20
BUNDLE_BYTES = 16 << 30
ARCHIVE_ENTRIES = 10_000
ARCHIVE_EXPANSION = 200
BUNDLE_SECTIONS = 1_000
BUNDLE_LIST_BYTES = 1 << 20
C_SOURCE_BYTES = 1 << 30
RECIPE_BYTES = 16 << 20
RANDOM_INPUT_BYTES = 512 << 20
# The user's data, unpacked or decoded into a temporary file.
SAMPLE_BYTES = 8 << 30
IMAGES = 1_000_000
IMAGE_PIXELS = 80_000_000
CSV_LINE_BYTES = 16 << 20
CLASSES = 1_000_000


def require_at_most(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise ModelError(f"it declares {count:,} {what}; the limit is {limit:,}")
