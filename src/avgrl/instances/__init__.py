"""Sources of MDPs: the built-in families, files, and Gymnasium environments."""

from abc import abstractmethod
from typing import ClassVar

from avgrl.mdp import MDP
from avgrl.validation import FrozenModel


class MDPFamily(FrozenModel):
    """A parameterised set of MDPs, whose fields are its parameters.

    `registry` finds each subclass that defines `NAME` in a module of this package.
    """

    NAME: ClassVar[str]

    @abstractmethod
    def build_mdp(self) -> MDP:
        """Return the MDP for these parameter values."""
