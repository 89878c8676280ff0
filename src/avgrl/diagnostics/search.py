"""A seeded hill climb for the largest ratio of an inequality's left side to its right side.

A candidate is a set of named arrays whose entries come from finite lists of levels. Ratios are
compared with a tolerance, so rounding errors do not make the search depend on the processor.
"""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from avgrl.arrays import Floats
from avgrl.diagnostics import Rows
from avgrl.errors import InputError
from avgrl.formatting import format_number
from avgrl.mdp import MDP
from avgrl.storage import round_significant
from avgrl.studies.config import DiagnosticConfig

_RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE = 1e-6, 1e-13
_RANDOM_START_FRACTION = 0.15
_MAX_CONSECUTIVE_REJECTIONS = 1000
_REWARD_LEVELS = (0, 0.5, 1)


class Variable(NamedTuple):
    """An array of `shape`, each of whose entries is one of `levels`."""

    levels: Sequence[float]
    shape: tuple[int, ...] = ()


class Case(NamedTuple):
    """The left side ÷ right side of `inequality`, at the parameter values `setting` on `mdp`."""

    inequality: str
    ratio: float
    setting: Mapping[str, Any]
    mdp: MDP | None = None


type Space = dict[str, Variable]
type Candidate = dict[str, Floats]
type Evaluator = Callable[[Candidate], Iterable[Case]]
"""A function that yields a candidate's cases, or none if it violates the lemma's hypotheses."""


class LemmaSearch(NamedTuple):
    """The search space of one lemma for each (S, A), and the evaluator of its candidates."""

    build_space: Callable[[int, int], Space]
    evaluate: Evaluator


def find_witnesses(search: LemmaSearch, options: Mapping[str, Any], seed: int) -> list[Case]:
    """Return the case with the largest ratio for each inequality of `search`.

    Each (S, A) in `options["shapes"]` gets an independent hill climb, which evaluates
    `options["seed_count"]` candidates that satisfy the hypotheses. The optional list
    `options["known"]` has further candidates, so that no result falls below an earlier one.
    """
    rng, cases = np.random.default_rng(seed), list[Case]()
    for known in options.get("known", []):
        cases += search.evaluate({name: np.array(array, float) for name, array in known.items()})
    for shape in options["shapes"]:
        cases += _run_hill_climbing(
            search.build_space(*shape), search.evaluate, options["seed_count"], rng
        )
    return select_witnesses(cases)


def count_candidates(options: Mapping[str, Any]) -> int:
    """Return the number of candidates that `find_witnesses` evaluates with `options`."""
    return int(len(options["shapes"]) * options["seed_count"] + len(options.get("known", [])))


def select_witnesses(cases: Iterable[Case]) -> list[Case]:
    """Return the first of `cases` with the largest ratio, for each inequality."""
    witnesses: dict[str, Case] = {}
    for case in cases:
        if case.inequality not in witnesses or _has_larger_ratio(case, witnesses[case.inequality]):
            witnesses[case.inequality] = case
    return list(witnesses.values())


def _run_hill_climbing(
    space: Space, evaluate: Evaluator, candidate_count: int, rng: np.random.Generator
) -> list[Case]:
    """Return the case with the largest ratio for each inequality, of `candidate_count` evaluated.

    The first candidates are sampled from `space` with `rng`. Each later one is a mutation of the
    best candidate of one inequality, in round-robin order. Raises InputError if
    `_MAX_CONSECUTIVE_REJECTIONS` candidates in a row violate the hypotheses.
    """
    best: dict[str, tuple[Case, Candidate]] = {}
    count = rejection_count = 0
    while count < candidate_count:
        if count <= _RANDOM_START_FRACTION * candidate_count:
            candidate = {
                name: rng.choice(np.array(levels, float), shape)
                for name, (levels, shape) in space.items()
            }
        else:
            candidate = _mutate_candidate(list(best.values())[count % len(best)][1], space, rng)
        cases = select_witnesses(evaluate(candidate))
        count, rejection_count = (count + 1, 0) if cases else (count, rejection_count + 1)
        if rejection_count == _MAX_CONSECUTIVE_REJECTIONS:
            shapes = {name: variable.shape for name, variable in space.items()}
            raise InputError(
                f"shapes: {rejection_count:,} consecutive candidates (the limit) violate the "
                f"lemma's hypotheses, in the search space {shapes}"
            )
        for case in cases:
            # A tie is accepted, so that the climb can cross a plateau.
            if case.inequality not in best or not _has_larger_ratio(best[case.inequality][0], case):
                best[case.inequality] = case, candidate
    return [case for case, _ in best.values()]


def _mutate_candidate(parent: Candidate, space: Space, rng: np.random.Generator) -> Candidate:
    """Return a copy of `parent` in which one to three random entries have another level."""
    child = {name: np.array(values) for name, values in parent.items()}
    entries = [(name, index) for name in space for index in np.ndindex(space[name].shape)]
    for entry in rng.integers(len(entries), size=rng.integers(1, 4)):
        name, index = entries[entry]
        levels = [level for level in space[name].levels if level != child[name][index]]
        child[name][index] = levels[rng.integers(len(levels))]
    return child


def _has_larger_ratio(case: Case, other: Case) -> bool:
    """Return whether the ratio of `case` is larger than that of `other`, beyond rounding error."""
    if case.ratio > 1 + 1e-9 >= other.ratio:  # a violation is never lost to the tolerance
        return True
    return case.ratio > other.ratio + _RELATIVE_TOLERANCE * abs(other.ratio) + _ABSOLUTE_TOLERANCE


def search_lemmas(
    searches: Mapping[str, LemmaSearch], config: DiagnosticConfig, first_seed: int
) -> Rows:
    """Yield the witnesses of each claim id in `config.options`, from its entry in `searches`."""
    for seed, (claim_id, options) in enumerate(config.options.items(), first_seed):
        for case in find_witnesses(searches[claim_id], options, seed):
            yield format_witness(claim_id, case, count_candidates(options))


def format_witness(claim_id: str, case: Case, candidate_count: int) -> dict[str, Any]:
    """Return the table row of `case`, which had the largest ratio of `candidate_count`."""
    row = {"claim": claim_id, "inequality": case.inequality, "ratio": float(case.ratio)}
    return row | {"candidates": candidate_count} | format_case(case)


def format_case(case: Case) -> dict[str, str]:
    """Return the setting of `case` as text, and its MDP as the JSON that `load_mdp` reads."""

    def convert_array(array: Any, convert: Callable[[float], Any]) -> Any:
        if np.ndim(array):
            return [convert_array(item, convert) for item in array]
        return convert(round_significant(array))

    setting = ", ".join(
        f"{name} = {convert_array(value, format_number)}".replace("'", "")
        for name, value in case.setting.items()
    )
    if case.mdp is None:
        return {"setting": setting, "mdp": ""}
    arrays = {"transitions": case.mdp.dense(), "rewards": case.mdp.rewards}
    content = {name: convert_array(array, float) for name, array in arrays.items()}
    return {"setting": setting, "mdp": json.dumps(content)}


def normalize_rows(weights: Floats) -> Floats:
    """Return `weights` divided by their sums along the last axis."""
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))


def build_ergodic_space(S: int, A: int, weights: Sequence[float]) -> Space:
    """Return the variables of `build_ergodic_mdp`, with the positive transition `weights`."""
    return {
        "weights": Variable(weights, (S, A, S)),
        "reset_weights": Variable(weights, (S,)),
        "reset_probability": Variable((0, 0.5, 0.75, 0.875)),
        "rewards": Variable(_REWARD_LEVELS, (S, A)),
    }


def build_ergodic_mdp(candidate: Candidate) -> MDP:
    """Return the MDP of `candidate`, in which every transition has a positive probability.

    A step may reset the state to a fixed distribution. That makes fast mixing, where most bounds
    are tightest, easy to find.
    """
    kernel, reset = (normalize_rows(candidate[name]) for name in ("weights", "reset_weights"))
    probability = candidate["reset_probability"]
    return MDP((1 - probability) * kernel + probability * reset, candidate["rewards"])
