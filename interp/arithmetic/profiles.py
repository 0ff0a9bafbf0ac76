"""The runtimes whose integer arithmetic can be reproduced."""

from enum import Enum


class Profile(Enum):
    """Each operator family has a table of rules keyed by this, which it consults as it prepares."""

    REFERENCE = "reference"
    MICRO = "micro"
    XNNPACK = "xnnpack"
