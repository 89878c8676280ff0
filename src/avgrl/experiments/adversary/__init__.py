"""Searches for a learner's worst MDP at each horizon, and measures it. See docs/adversary.md.

An evolutionary search over small MDPs fills a *pool*, from which `racing` selects the worst.
"""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import count, groupby
from math import ceil
from operator import attrgetter
from pathlib import Path

import numpy as np

from avgrl import storage
from avgrl.experiments.adversary.candidates import (
    BaseMDP,
    Candidate,
    GapFamily,
    create_all_named_families,
    create_base_mdp,
    create_evolved_families,
    list_octave_candidates,
    predict_candidate,
)
from avgrl.experiments.adversary.evaluator import CandidateEvaluator, track_horizons
from avgrl.experiments.adversary.parameterization import (
    mutate_parameters,
    mutate_sparse_parameters,
    sample_parameters,
    sample_sparse_parameters,
)
from avgrl.experiments.adversary.racing import SelectedCandidate, select_worst_cases
from avgrl.instances import files
from avgrl.simulation.learner_spec import LearnerSpec
from avgrl.simulation.trajectory import ObservationOptions
from avgrl.studies import MAX_SEED_COUNT
from avgrl.studies.adversary_config import AdversaryConfig, is_aggregated

__all__ = [
    "SelectedCandidate",
    "compute_horizons",
    "create_pool_families",
    "evolve_pool",
    "format_json_object",
    "iterate_searches",
    "read_pool",
    "search_worst_case",
    "write_pool",
]

_FIRST_SEED = 10**12
"""Greater than every seed of the studies."""
_SEEDS_PER_SEARCH = 10**9
_PARENTS_PER_NICHE = 2
_POOL_MDPS_PER_HORIZON = 3
_INHERITED_GAP_EXPONENTS = (0, 1 / 3, 0.4, 0.5)


def compute_horizons(max_horizon: int) -> list[int]:
    """Return horizons half a decade apart, from min(10⁴, `max_horizon`/100) to `max_horizon`."""
    half_decade_count = max(4, int(2 * np.log10(max_horizon / 10**4) + 1e-3))
    return [round(max_horizon / 10 ** (k / 2)) for k in range(half_decade_count, -1, -1)]


def iterate_searches(
    spec: LearnerSpec,
    horizons: Sequence[int],
    config: AdversaryConfig,
    seed: int,
    observation_options: ObservationOptions | None = None,
) -> Iterator[list[list[SelectedCandidate]]]:
    """Yield the worst MDPs [horizon][rank] of `spec` after a first and after a second pass.

    Each pass extends all `config.search_count` searches. The second one selects with more runs.
    """
    search_horizons = [T for T in config.search_horizons if horizons[-1] >= T] or [horizons[-1]]
    config = config.model_copy(update={"search_horizons": search_horizons})
    named_families = create_all_named_families(config.families)
    pool: list[BaseMDP] = []
    for pass_index, final_run_count in enumerate([0, config.seed_count // 2]):
        first_seed = _FIRST_SEED * (seed + 1) + pass_index * _FIRST_SEED // 2
        pool += evolve_pool(spec, config, first_seed, observation_options)
        create_evaluator = partial(
            CandidateEvaluator,
            spec,
            first_seeds=count(first_seed, MAX_SEED_COUNT),
            observation_options=observation_options,
        )
        families = create_pool_families(spec, pool)
        yield select_worst_cases(
            create_evaluator, named_families, families, horizons, config, final_run_count
        )


def search_worst_case(
    spec: LearnerSpec,
    horizons: Sequence[int],
    config: AdversaryConfig,
    seed: int,
    observation_options: ObservationOptions | None = None,
) -> list[list[SelectedCandidate]]:
    """Return the worst MDPs of `spec` [horizon][rank], after the first pass with `seed`."""
    return next(iterate_searches(spec, horizons, config, seed, observation_options))


def create_pool_families(spec: LearnerSpec, pool: list[BaseMDP]) -> list[GapFamily]:
    """Return the gap families of the MDPs in `pool`, for the learner `spec`."""
    # Aggregated runs are MDP-OOMD's, whose window does not grow with a power of T.
    return [*create_evolved_families(base, not is_aggregated(spec)) for base in pool]


def evolve_pool(
    spec: LearnerSpec,
    config: AdversaryConfig,
    first_seed: int,
    observation_options: ObservationOptions | None = None,
) -> list[BaseMDP]:
    """Run `config.search_count` independent searches, and return the worst MDPs that they evolved.

    At each of `config.search_horizons`, a search starts from the named families, its previous
    survivors, and random MDPs, which at the first horizon include sparse ones. Its seeds follow
    `first_seed`. The pool is empty if `config.round_count` is 0.
    """
    pool: list[BaseMDP] = []
    named_families = create_all_named_families(config.families)
    for search in range(1, config.search_count + 1 if config.round_count else 1):
        search_seed = first_seed + search * _SEEDS_PER_SEARCH
        rng, first_seeds = np.random.default_rng(search_seed), count(search_seed, MAX_SEED_COUNT)
        inherited: list[GapFamily] = []
        for T in track_horizons(config.search_horizons, f"search {search}"):
            evaluator = CandidateEvaluator(spec, T, first_seeds, observation_options)
            population = [
                predict_candidate(family, T, gap_exponent)
                for family in inherited
                for gap_exponent in _INHERITED_GAP_EXPONENTS
            ]
            if not population:  # only at the first horizon, where runs are cheapest
                population += [
                    Candidate(sample_sparse_parameters(rng).build_mdp)
                    for _ in range(config.sparse_population_size)
                ]
            # The selection evaluates the named families anyway, so expensive horizons skip them.
            if not inherited or evaluator.run_cost <= config.search_steps:
                population += list_octave_candidates(named_families, T, config.grid_size)
            survivors = _evolve_mdps(evaluator, population, config, rng)
            bases = [
                create_base_mdp(survivor, np.asarray(evaluator.records[survivor].visits), T, search)
                for survivor in survivors
            ]
            bases = [base for base in bases if base.gap]
            pool += bases[:_POOL_MDPS_PER_HORIZON]
            inherited = create_pool_families(spec, bases)
    return pool


def _evolve_mdps(
    evaluator: CandidateEvaluator,
    population: list[Candidate],
    config: AdversaryConfig,
    rng: np.random.Generator,
) -> list[Candidate]:
    """Evolve `population` for `config.round_count` rounds, and return each niche's worst MDP.

    Parents are selected per niche. Otherwise MDPs with a simple near tie, which are common, would
    displace MDPs whose regret is higher only after several mutations.
    """
    run_count = config.initial_run_count
    population_scale = min(config.search_steps / evaluator.run_cost, 1)

    def select_parents(candidates: list[Candidate], count_per_niche: int) -> list[Candidate]:
        ranked = evaluator.evaluate(candidates, 1)
        parents: list[Candidate] = []
        for _, group in groupby(sorted(ranked, key=attrgetter("niche")), attrgetter("niche")):
            members = list(group)
            if run_count > 1:  # more runs demote an MDP whose rank was due to sampling noise
                members = members[: max(ceil(len(members) / 3), count_per_niche + 1)]
                members = evaluator.select_by_successive_halving(
                    members, run_count, count_per_niche
                )
            parents += members[:count_per_niche]
        return evaluator.evaluate(parents, 1 if run_count == 1 else 2 * run_count)

    max_gap = 1.0
    if is_aggregated(evaluator.spec) and (ranked := evaluator.evaluate(population, 1)):
        max_gap = min(30 * ranked[0].table_key[1], 1)
    random_mdps = [
        Candidate(sample_parameters(rng, max_gap).build_mdp)
        for _ in range(round(population_scale * config.initial_population_size))
    ]
    parents = select_parents([*population, *random_mdps], _PARENTS_PER_NICHE)
    mutators = [mutate_parameters] * ceil(population_scale * config.offspring_count)
    mutators += [mutate_sparse_parameters] * ceil(population_scale * config.sparse_offspring_count)
    for round_index in range(config.round_count if parents else 0):
        # Tournament selection, in which the lowest index wins. Later rounds favor the worst parent.
        indices = rng.integers(len(parents), size=(len(mutators), 2 + round_index)).min(axis=1)
        offspring = [
            Candidate(mutate(parents[index].parameters, rng).build_mdp)
            for mutate, index in zip(mutators, indices, strict=True)
        ]
        parents = select_parents([*parents, *offspring], _PARENTS_PER_NICHE)
    return select_parents(parents, 1)


def format_json_object(encoded_values: Mapping[str, str]) -> str:
    """Return a JSON object of the JSON texts `encoded_values`, each starting on a new line."""
    entries = (f"{json.dumps(key)}: {text.strip()}" for key, text in encoded_values.items())
    return "{\n" + ",\n".join(entries) + "\n}\n"


def write_pool(pool: list[BaseMDP], path: Path) -> None:
    """Write `pool` to the JSON file `path`. Its MDPs are named `search-I-mdp-J`."""
    mdp_counts: Counter[int] = Counter()
    encoded_mdps = {}
    for base in pool:
        mdp_counts[base.search] += 1
        entry = {
            "search": base.search,
            "horizon": base.horizon,
            "gap": storage.round_significant(base.gap),
            "mdp": json.loads(files.serialize_mdp(base.mdp, ".json")),
        }
        encoded_mdps[f"search-{base.search}-mdp-{mdp_counts[base.search]}"] = json.dumps(entry)
    storage.write_atomically(path, format_json_object(encoded_mdps))


def read_pool(path: Path) -> list[BaseMDP]:
    """Return the MDPs of the pool file `path`, in their stored order.

    The file is a JSON object that maps a name to the fields of a `BaseMDP`, with "mdp" as the
    content of an MDP's JSON file.
    """
    return [
        BaseMDP(**entry | {"mdp": files.read_mapping(entry["mdp"]), "label": name})
        for name, entry in storage.read_json(path).items()
    ]
