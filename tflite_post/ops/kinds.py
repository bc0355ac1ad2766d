"""Sets of op kinds, by their traits. `Trait` says what each means."""

from tflite_post.ops.opdef import OPS, Trait, definition


def kinds(names: str) -> frozenset[str]:
    return frozenset(names.split())


def having(trait: Trait) -> frozenset[str]:
    return frozenset(kind for kind, op in OPS.items() if trait in op.traits)


def data_position(kind: str) -> int:
    """Which input holds the data, where others hold shapes, axes or weights."""
    return definition(kind).data


def bias_position(kind: str) -> int:
    return definition(kind).bias


ELEMENTWISE = having(Trait.ELEMENTWISE)
UNARY = having(Trait.UNARY)
BINARY = having(Trait.BINARY)
RELUS = having(Trait.RELU)
ARITHMETIC = having(Trait.ARITHMETIC)
COMPARISONS = having(Trait.COMPARISON)
REDUCTIONS = having(Trait.REDUCTION)
POOLS = having(Trait.POOL)
LINEAR = having(Trait.LINEAR)
CONVOLUTIONS = having(Trait.CONVOLUTION)
TRANSPOSED = having(Trait.TRANSPOSED)
RESHAPES = having(Trait.RESHAPE)
RESIZES = having(Trait.RESIZE)
ACTIVATED = having(Trait.ACTIVATED)
MOVERS = having(Trait.MOVER)
COPIES = having(Trait.COPY) | MOVERS
RAW = having(Trait.RAW) | MOVERS
PLACE_MATTERS = having(Trait.PLACE_MATTERS)
RANDOM = having(Trait.RANDOM)
IMPURE = having(Trait.IMPURE) | RANDOM
