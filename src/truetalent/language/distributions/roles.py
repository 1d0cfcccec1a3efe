"""What an argument does in its distribution. Corrections, default priors and checks are chosen by this, not by name."""

from enum import Enum, auto


class Role(Enum):
    LOCATION = auto()  # a mean, or another centre
    PROBABILITY = auto()  # a chance that may be exactly 0 or 1
    TRIALS = auto()  # a whole number of them, from the data
    SCALE = auto()  # in proportion to the sd, with the location held
    MAGNITUDE = auto()  # stretches a positive outcome, and so sets both its mean and its sd
    DISPERSION = auto()  # in proportion to the variance
    PRECISION = auto()  # about in proportion to 1 / variance
    INVERSE_SCALE = auto()  # about in proportion to 1 / sd
    MIXING_PRECISION = auto()  # of a rate or variance that is mixed in; at infinity, the plain family is left
    PSEUDO_COUNT = auto()  # moves the centre and the precision together, as a beta's a and b do
    HALF_LIFE = auto()
    CORRELATION = auto()
    PREDICTION = auto()  # no argument, but a quantity that is asked for and is treated as one
    OTHER = auto()  # a limit, a cutpoint, a power: nothing is done for it


# The arguments that set the size of an outcome's luck, and the power of its sd that each is.
SD_POWERS = {Role.SCALE: 1, Role.DISPERSION: 2, Role.INVERSE_SCALE: -1, Role.PRECISION: -2}
# A distribution collapses to a point as one of the first falls to 0, or as one of the second grows without end.
SCALES = frozenset([Role.SCALE, Role.MAGNITUDE])
PRECISIONS = frozenset([Role.PRECISION, Role.INVERSE_SCALE])
