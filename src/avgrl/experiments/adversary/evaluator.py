"""Evaluates one learner on many MDPs at one horizon, with more runs for the worst MDPs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from math import ceil

import numpy as np
from tqdm import tqdm

from avgrl.analysis.base import ComputationLimitError
from avgrl.arrays import Floats
from avgrl.errors import InputError
from avgrl.experiments import bounds
from avgrl.experiments.adversary.candidates import Candidate
from avgrl.learners.common.protocol import is_within_class
from avgrl.simulation.learner_spec import LearnerSpec
from avgrl.simulation.runner import BatchResult, SeedRun, run_seeds
from avgrl.simulation.simulator import Simulation
from avgrl.simulation.trajectory import ObservationOptions
from avgrl.studies.adversary_config import get_run_cost, is_aggregated

_AMORTIZED_RUN_COUNT = 50
"""The approximate run count of one evaluator, over which compiling its loop is amortized."""
CandidateSeed = tuple[Candidate, int]


def create_simulation(
    spec: LearnerSpec,
    candidate: Candidate,
    horizon: int,
    observation_options: ObservationOptions | None = None,
) -> Simulation:
    """Return the simulation of `spec` on the MDP of `candidate`, for `horizon` steps."""
    environment = candidate.get_environment(observation_options)
    return Simulation.from_spec(spec, environment, candidate.analysis, horizon)


def compute_candidate_factor(spec: LearnerSpec, candidate: Candidate) -> float | None:
    """Return the bound's factors other than T, or None if `candidate` is outside `mdp_class`."""
    analysis, mdp = candidate.analysis, candidate.analysis.mdp
    if not is_within_class(analysis.mdp_class, spec.mdp_class):
        return None
    if not is_within_class(analysis.mdp_class, "communicating") and mdp.reachable()[0] is not mdp:
        return None
    try:
        constants = bounds.get_bound_constants(spec.learner, analysis)
    except ComputationLimitError:
        return None
    if analysis.bias_span is None:
        return None
    return bounds.compute_bound_factor(spec.learner, constants)


def compute_score_divisor(spec: LearnerSpec, candidate: Candidate, horizon: int) -> float | None:
    """Return `compute_candidate_factor`, with an aggregated run's other terms at `horizon`."""
    factor = compute_candidate_factor(spec, candidate)
    if factor and is_aggregated(spec):  # else the search only maximizes t_hit
        factor *= bounds.compute_lower_order_factor(candidate.analysis, horizon)
    return factor


def track_horizons(horizons: Sequence[int], label: str) -> Iterable[int]:
    """Iterate over `horizons`, with a progress bar titled `label` if stderr is a terminal."""
    return tqdm(horizons, label, unit="horizon", delay=1, leave=False, disable=None)


@dataclass
class CandidateRuns:
    """The expected regret and seed of each run on one candidate, and their summed `visits`."""

    create_simulation: Callable[[], Simulation]
    bound_factor: float
    regrets: list[float] = field(default_factory=list)
    seeds: list[int] = field(default_factory=list)
    visits: Floats | int = 0

    @cached_property
    def simulation(self) -> Simulation:
        """The result of `create_simulation`, which a replay needs for only a few candidates."""
        return self.create_simulation()

    @property
    def score(self) -> float:
        """The mean regret divided by `bound_factor`."""
        return float(np.add.reduce(self.regrets)) / len(self.regrets) / self.bound_factor

    @property
    def relative_deviation(self) -> float:
        """The standard deviation of `regrets`, divided by max(|mean|, 1)."""
        return float(np.std(self.regrets)) / max(abs(float(np.mean(self.regrets))), 1)


class CandidateEvaluator:
    """Runs `spec` on candidates for `horizon` steps, and stores the runs in `records`.

    Each call to `evaluate` takes one value from `first_seeds`. The values must differ by at least
    the largest run count, so that no two calls share a seed.
    """

    def __init__(
        self,
        spec: LearnerSpec,
        horizon: int,
        first_seeds: Iterator[int],
        observation_options: ObservationOptions | None = None,
    ) -> None:
        self.run_cost, self._observation_options = get_run_cost(spec, horizon), observation_options
        self.spec, self.horizon, self._first_seeds = spec, horizon, first_seeds
        self.records: dict[Candidate, CandidateRuns] = {}

    def evaluate(self, candidates: Iterable[Candidate], run_count: int) -> list[Candidate]:
        """Run each of `candidates` until it has `run_count` runs, and return them worst first.

        A candidate is neither run nor returned if it is outside the learner's MDP class, if the
        aggregated method rejects it, or if `spec.scaling` makes a parameter invalid on it.
        """
        unique_candidates, first_seed = list(dict.fromkeys(candidates)), next(self._first_seeds)
        for candidate in unique_candidates:
            if candidate not in self.records and (record := self._create_record(candidate)):
                self.records[candidate] = record
        pending_runs = [
            (candidate, first_seed + run_index)
            for candidate in unique_candidates
            if candidate in self.records
            for run_index in range(len(self.records[candidate].seeds), run_count)
        ]
        regrets = self._compute_regrets(pending_runs)
        for (candidate, seed), regret in zip(pending_runs, regrets, strict=True):
            self.records[candidate].seeds.append(seed)
            self.records[candidate].regrets.append(regret)
        return self.rank_candidates(unique_candidates)

    def rank_candidates(self, candidates: Iterable[Candidate]) -> list[Candidate]:
        """Return those of `candidates` that have been evaluated, by descending score."""
        evaluated = (candidate for candidate in candidates if candidate in self.records)
        return sorted(evaluated, key=lambda candidate: -self.records[candidate].score)

    def select_by_successive_halving(
        self, candidates: Iterable[Candidate], run_count: int, winner_count: int
    ) -> list[Candidate]:
        """Return the `winner_count` worst of `candidates`, starting from `run_count` runs each.

        Each round retains the worst third, and doubles their run count.
        """
        remaining = self.evaluate(candidates, run_count)
        while len(remaining) > winner_count:
            run_count *= 2
            retained_count = max(ceil(len(remaining) / 3), winner_count)
            remaining = self.evaluate(remaining[:retained_count], run_count)
        return remaining

    def _create_record(self, candidate: Candidate) -> CandidateRuns | None:
        """Return the empty record of `candidate`, or None if `evaluate` does not run it."""
        if not (factor := compute_score_divisor(self.spec, candidate, self.horizon)):
            return None
        record = CandidateRuns(partial(self._create_simulation, candidate), factor)
        if is_aggregated(self.spec) or self.spec.scaling:
            try:
                record.simulation = record.create_simulation()
            except InputError:
                return None
        return record

    def _create_simulation(self, candidate: Candidate) -> Simulation:
        return create_simulation(self.spec, candidate, self.horizon, self._observation_options)

    def _compute_regrets(self, pending_runs: list[CandidateSeed]) -> list[float]:
        """Simulate `pending_runs`, add their visits to `records`, and return expected regrets."""
        records = [self.records[candidate] for candidate, _ in pending_runs]
        runs = [
            SeedRun(record.simulation, seed, [self.horizon])
            for record, (_, seed) in zip(records, pending_runs, strict=True)
        ]
        regrets = np.empty(len(runs))

        def record_batch(batch: BatchResult) -> None:
            regrets[batch.indices] = batch.regrets[:, 1, 0]
            for index, visits in zip(batch.indices, batch.final_states, strict=True):
                records[index].visits = records[index].visits + visits.astype(float)

        run_seeds(
            runs,
            f"T = {self.horizon:,}",
            record_batch,
            read_final_states=lambda trajectories: [run.visits for run in trajectories],
            amortized_steps=self.run_cost * _AMORTIZED_RUN_COUNT,
            mix_simulations=True,
        )
        return list(map(float, regrets))


EvaluatorFactory = Callable[[int], CandidateEvaluator]
"""Maps a horizon to a new evaluator. All evaluators of one factory share their `first_seeds`."""
