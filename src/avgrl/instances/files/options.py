"""The options that follow a file's path, as in `model.npz:order=ASS,transitions=tx_mat`."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, model_validator

from avgrl.validation import FrozenModel

CSV_SUFFIXES = (".csv", ".tsv", ".txt")
ARRAY_SUFFIXES = (".json", ".npz", ".mat")


def parse_file_option(value: str | None) -> Path | None:
    """Return `value` as a path if it has a supported suffix, and otherwise None."""
    if value and value.lower().endswith(CSV_SUFFIXES + ARRAY_SUFFIXES):
        return Path(value).expanduser()
    return None


class FileOptions(FrozenModel):
    """The options of every file format."""

    start: str | None = None
    encoding: str = "utf-8-sig"
    ignore: str = ""  # comma-separated names of columns or arrays that are not part of the model
    # The name of a column or an array. The plural forms may instead be the path of a second file.
    reward: str | None = None
    cost: str | None = None
    rewards: str | None = None
    costs: str | None = None

    @property
    def payoff_path(self) -> Path | None:
        """The second file, if `rewards` or `costs` is a path."""
        return parse_file_option(self.rewards) or parse_file_option(self.costs)

    @property
    def has_cost_option(self) -> bool:
        return bool(self.cost or self.costs)

    @property
    def payoff_name(self) -> str | None:
        """The name of the column or array that the options select as rewards or costs."""
        values = (self.reward, self.cost, self.rewards, self.costs)
        return next((value for value in values if value and not parse_file_option(value)), None)

    @model_validator(mode="after")
    def _check_single_payoff(self) -> Self:
        keys = [key for key in ("reward", "cost", "rewards", "costs") if getattr(self, key)]
        if len(keys) > int(self.payoff_path is not None) + int(self.payoff_name is not None):
            actual = " and ".join(f"{key}={getattr(self, key)}" for key in keys)
            raise ValueError(
                f"expected at most one name (reward=, cost=) and one file (rewards=, costs=), "
                f"found {actual}"
            )
        return self

    def format_hint(self, *assignments: str) -> str:
        """Return an instruction to add one of `assignments` to the source."""
        separator = "," if self.model_fields_set else ":"
        return "append " + " or ".join(f"'{separator}{assignment}'" for assignment in assignments)


class ArrayOptions(FileOptions):
    """The options of a file of named arrays."""

    order: Annotated[Literal["SAS", "ASS", "SSA"], BeforeValidator(str.upper)] | None = None
    transitions: str | None = None


class MatlabOptions(ArrayOptions):
    struct: str | None = None


class MappingOptions(ArrayOptions):
    """The options of a Python mapping of named arrays, which are entries of that mapping."""

    def format_hint(self, *assignments: str) -> str:
        choices = (dict(entry.split("=", 1) for entry in text.split(",")) for text in assignments)
        return "add the entries " + " or ".join(map(str, choices))


class CsvOptions(FileOptions):
    """The options of a CSV edge list."""

    decimal: Literal["point", "comma"] | None = None
    names: Literal["loose", "exact"] = "loose"
    state: str | None = None
    action: str | None = None
    next_state: str | None = None
    probability: str | None = None
