"""Tests the adversary's search space, its selection, and its verdicts on known learners."""

import json
from fractions import Fraction
from functools import partial
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import build_simulation, fast_hypothesis_settings, stub_rendering
from hypothesis import given
from hypothesis import strategies as st

import avgrl
from avgrl.cli import execute_command
from avgrl.experiments.adversary import (
    SelectedCandidate,
    candidates,
    compute_horizons,
    create_pool_families,
    envelope,
    evolve_pool,
    racing,
    search_worst_case,
)
from avgrl.experiments.adversary.candidates import Candidate
from avgrl.experiments.adversary.evaluator import (
    CandidateEvaluator,
    compute_candidate_factor,
    create_simulation,
)
from avgrl.experiments.adversary.parameterization import (
    mutate_parameters,
    mutate_sparse_parameters,
    sample_parameters,
    sample_sparse_parameters,
)
from avgrl.instances import registry
from avgrl.parallel import ignore_progress
from avgrl.simulation.learner_spec import LearnerSpec
from avgrl.simulation.simulator import simulate_batch
from avgrl.simulation.trajectory import ObservationOptions
from avgrl.studies import config
from avgrl.studies.adversary_config import ENVELOPE_CONFIG

CONFIG = config.read_config(Path(__file__).parents[2] / "workflow/config.yaml")
ADVERSARY = CONFIG.adversary


@fast_hypothesis_settings
@given(
    st.integers(0, 2**32),
    st.sampled_from([sample_parameters, sample_sparse_parameters]),
    st.lists(st.sampled_from([mutate_parameters, mutate_sparse_parameters]), max_size=8),
)
def test_mutated_mdp_stays_in_search_space_and_zero_gap_policy_is_optimal(seed, sample, mutators):
    rng = np.random.default_rng(seed)
    parameters = sample(rng)
    for mutate in mutators:
        parameters = mutate(parameters, rng)
    mdp = parameters.build_mdp()
    assert 2 <= mdp.states <= 4
    assert 2 <= mdp.actions <= 3
    assert mdp.transitions.data.min() >= 0.002
    assert 0 == mdp.rewards.min() <= mdp.rewards.max() <= 1
    chain = mdp.dense()[range(mdp.states), parameters.gaps.argmin(axis=1)]
    rewards = mdp.rewards[range(mdp.states), parameters.gaps.argmin(axis=1)]
    limit_matrix = np.linalg.matrix_power((chain + np.eye(mdp.states)) / 2, 2**28)
    assert limit_matrix @ rewards == pytest.approx(avgrl.analyze(mdp).gain, abs=1e-5)


def test_sparse_mdp_has_two_next_states_per_action_and_optimal_action_with_maximum_reward():
    rng = np.random.default_rng(0)
    for _ in range(30):
        parameters = sample_sparse_parameters(rng)
        assert np.count_nonzero(parameters.kernel, axis=2).max() <= 2
        for kernel, bias, gaps, _ in (parameters, mutate_sparse_parameters(parameters, rng)):
            rewards = bias[:, None] - kernel @ bias - gaps
            assert rewards[gaps == 0].max() == pytest.approx(rewards.max())


def create_families(mdp, visits, **options):
    base = candidates.create_base_mdp(Candidate(lambda: mdp), np.array(visits), 10**4, search=1)
    return candidates.create_evolved_families(base, **options)


def test_evolved_family_varies_only_gap_with_highest_regret():
    mdp = avgrl.MDP([[[1, 0], [0, 1]], [[1, 0], [0, 1]]], [[0.49, 0], [1, 0.2]])
    family, _ = create_families(mdp, [[1000, 1], [1, 1]])
    original, half_gap = (
        candidates.predict_candidate(family, T, 1 / 3).analysis.mdp.rewards for T in (1e4, 8e4)
    )
    assert original == pytest.approx(mdp.rewards, abs=1e-4)
    assert half_gap == pytest.approx(np.array([[0.495, 0], [1, 0.2]]), abs=1e-4)


def test_rescaled_family_scales_all_gaps_and_small_probabilities_down_to_minimum():
    mdp = avgrl.MDP([[[0.5, 0.5], [1, 0]], [[0.004, 0.996], [0, 1]]], [[0, 0.9], [0.998, 1]])
    _, family = create_families(mdp, [[1, 1], [1000, 1]])
    rescaled = [candidates.predict_candidate(family, T, 1 / 3) for T in (1e4, 8e4, 8e7)]
    kernels = np.array([candidate.analysis.mdp.dense() for candidate in rescaled])
    assert kernels[:, 1, 0, 0] == pytest.approx([0.004, 0.002, 0.0004])
    assert (kernels[:, 0] == mdp.dense()[0]).all()
    assert rescaled[1].parameters.gaps == pytest.approx(np.array([[0, 0.05], [0.005, 0]]), abs=1e-6)
    _, unscaled = create_families(mdp, [[1, 1], [1000, 1]], scales_probabilities=False)
    assert unscaled.get_candidate(300).analysis.mdp.dense() == pytest.approx(mdp.dense())
    assert len(create_families(registry.load_mdp("myopic"), np.ones((2, 2)))) == 1


def test_self_loop_family_has_unit_span_and_two_equal_gaps():
    candidate = Candidate(lambda: registry.load_mdp("self_loop:gap=0.03"))
    assert (*candidate.analysis.gain, candidate.analysis.bias_span) == pytest.approx((1, 1, 1))
    assert candidate.parameters.gaps == pytest.approx(np.array([[0, 0.03], [0.03, 0]]))


def test_excursion_family_has_one_gap_and_closed_form_gain():
    candidate = Candidate(lambda: registry.load_mdp("excursion:gap=0.2"))
    assert candidate.analysis.gain == pytest.approx([0.3] * 4)
    assert candidate.parameters.gaps.ravel() == pytest.approx([0, 0.2, *[0] * 6], abs=1e-8)


def test_gap_range_spans_max_gap_to_quarter_of_inverse_sqrt_horizon():
    family, reversed_family = candidates.create_named_families("myopic", 0.5)
    last = family.get_gap_indices(4096)[-1]
    assert family.get_gap(last) == pytest.approx(1 / 256, rel=0.01)
    boundaries = [
        family.get_candidate(index).get_boundary(4096)
        for index in (0, 15, 16, last - 16, last - 15, last)
    ]
    assert boundaries == ["max_gap", "max_gap", "", "", "min_gap", "min_gap"]
    assert reversed_family.get_candidate(32).analysis.mdp.rewards.tolist() == [[0, 0.25], [1, 1]]


@pytest.mark.parametrize(
    ("learner", "ergodic", "mdp", "bound_factor"),
    [
        ("uniform", False, "myopic", 2),  # a span of 1/2 counts as 1
        ("uniform", False, "gap:gap=0", 2 * 2),
        ("uniform", True, "myopic", None),
        ("uniform", False, "trap", None),
        ("optimistic_q", False, "gap:gap=0", 2 * 4 ** (1 / 3)),
        ("mdp_oomd", False, "gap:gap=0", (2**3 * 2 * 2) ** 0.5),
        ("mdp_oomd", False, "myopic", None),
        ("ucrl2", False, "gap:gap=0", 4 * 2 * 2**0.5),
        ("ucrl2", False, "gap:entry=true", None),
        ("scal", False, "gap:gap=0", 2 * 2 * 2**0.5),
    ],
)
def test_compute_candidate_factor_uses_learner_bound_and_class(learner, ergodic, mdp, bound_factor):
    factor = compute_candidate_factor(
        LearnerSpec(learner=learner, ergodic=ergodic), Candidate(lambda: registry.load_mdp(mdp))
    )
    assert factor == pytest.approx(bound_factor)


def test_compute_horizons_spans_at_least_two_decades():
    assert compute_horizons(10**5) == [1000, 3162, 10_000, 31_623, 100_000]
    assert compute_horizons(10**8)[::4] == [10**4, 10**6, 10**8]


def test_search_worst_case_reaches_maximum_of_fine_gap_grid():
    overrides = {"families": {"myopic": 0.5}, "round_count": 0, "max_search_horizon": 10**4}
    options = {"H": 5, "C": 1}
    spec = LearnerSpec(learner="optimistic_q", options=options)
    adversary = ADVERSARY.model_copy(update=overrides)
    for worst, *_ in search_worst_case(spec, [10**4, 10**5], adversary, seed=0):
        max_regret = max(
            build_simulation(f"myopic:gap={gap}", "optimistic_q", worst.horizon, **options)
            .compute_regrets([0], [worst.horizon])
            .max()
            for gap in np.geomspace(0.02, 0.2, 60)
        )
        assert np.mean(worst.measurement_runs.regrets) > 0.97 * max_regret
        assert set(worst.measurement_runs.seeds).isdisjoint(worst.selection_runs.seeds)


class SyntheticEvaluator(CandidateEvaluator):
    """Synthetic regret, with a maximum of T/500 at gap 1/64 on `toll`, and else √T at 3/√T."""

    def _compute_regrets(self, pending_runs):
        return [self.compute_regret(candidate) for candidate, _ in pending_runs]

    def compute_regret(self, candidate):
        T, gap = self.horizon, candidate.gap_family.get_gap(candidate.gap_index)
        height, peak = (T / 500, 1 / 64) if "toll" in candidate.origin else (T**0.5, 3 / T**0.5)
        return self.records[candidate].bound_factor * height * min(gap / peak, peak / gap)


def test_local_selection_tracks_worst_gap_and_switches_to_faster_growing_family():
    families = candidates.create_all_named_families({"gap": 0.5, "myopic": 0.5, "toll": 0.125})
    create_evaluator = partial(
        SyntheticEvaluator, LearnerSpec(learner="uniform"), first_seeds=count(0, 1000)
    )
    adversary = ADVERSARY.model_copy(update={"max_search_horizon": 10**4})
    horizons = compute_horizons(10**7)
    rankings = racing.select_worst_cases(create_evaluator, families, [], horizons, adversary)
    expected = [max(T**0.5, T / 500) for T in horizons]
    scores = [worst.measurement_runs.score for worst, *_ in rankings]
    assert scores == pytest.approx(expected, rel=0.03)


class LockInEvaluator(CandidateEvaluator):
    """Synthetic regret of up to √T, but on `toll` a score of gap·T in every 16th run."""

    def _compute_regrets(self, pending_runs):
        return [self.compute_regret(candidate, seed) for candidate, seed in pending_runs]

    def compute_regret(self, candidate, seed):
        T, (family, gap) = self.horizon, candidate.table_key
        if family == "toll":
            is_locked_in = gap < 0.02 and seed % 16 == 1  # never the first run
            score = gap * T if is_locked_in else 0
        else:
            score = min(gap * T, 1 / gap)
        return self.records[candidate].bound_factor * score


@pytest.mark.parametrize(("outlier_count", "expected_score"), [(0, 1e7**0.5), (12, 1e7 / 64 / 16)])
def test_outlier_tracking_selects_mdp_with_rare_lock_in(outlier_count, expected_score):
    families = candidates.create_all_named_families({"myopic": 0.5, "toll": 0.125})[::2]
    create_evaluator = partial(
        LockInEvaluator, LearnerSpec(learner="uniform"), first_seeds=count(0, 1024)
    )
    overrides = {"max_search_horizon": 10**5, "outlier_count": outlier_count}
    rankings = racing.select_worst_cases(
        create_evaluator,
        families,
        [],
        [10**5, 10**6, 10**7],
        ADVERSARY.model_copy(update=overrides),
    )
    assert rankings[-1][0].measurement_runs.score == pytest.approx(expected_score, rel=0.05)


class CliffEvaluator(CandidateEvaluator):
    """Synthetic regret of gap·T, and a tenth of that above the gap 2/(search·T^(1/3))."""

    def _compute_regrets(self, pending_runs):
        return [self.compute_regret(candidate) for candidate, _ in pending_runs]

    def compute_regret(self, candidate):
        T, (_, gap) = self.horizon, candidate.table_key
        is_below_cliff = gap * candidate.search < 2 / T ** (1 / 3)
        return self.records[candidate].bound_factor * gap * T * (1 if is_below_cliff else 0.1)


def test_selection_follows_discontinuous_maximum_of_each_search_within_run_budget():
    mdp, evaluators = registry.load_mdp("myopic"), []
    pool = [candidates.BaseMDP(mdp, 0.01, 10**4, search, f"mdp {search}") for search in (1, 2)]
    spec = LearnerSpec(learner="uniform")

    def create_evaluator(T):
        evaluators.append(CliffEvaluator(spec, T, count(0, 1000)))
        return evaluators[-1]

    adversary = ADVERSARY.model_copy(update={"max_search_horizon": 1, "initial_run_count": 1})
    families, horizons = create_pool_families(spec, pool), compute_horizons(10**8)
    rankings = racing.select_worst_cases(create_evaluator, [], families, horizons, adversary)
    for first, second in rankings[1:]:
        maximum = 2 * first.horizon ** (2 / 3)
        assert (first.candidate.search, second.candidate.search) == (1, 2)
        assert 0.95 * maximum < first.measurement_runs.score < 1.001 * maximum
        assert 0.9 * maximum < 2 * second.measurement_runs.score < 1.001 * maximum
    assert len(evaluators[-2].records) <= 12


@pytest.mark.parametrize(
    ("exponent", "search_count"), [(0.48, 1), (0.51, 2), (0.59, 2), (0.62, 1), (0.3, 2)]
)
def test_search_is_repeated_if_fit_is_inconclusive_or_near_limit(
    exponent, search_count, monkeypatch
):
    def create_ranking(T):
        runs = SimpleNamespace(regrets=[T**exponent] * 2, bound_factor=1)
        return [
            SelectedCandidate(
                T, SimpleNamespace(get_boundary=lambda T: "", origin="", search=0), runs, runs
            )
        ]

    def generate_fake_searches(spec, horizons, adversary, seed, observation_options):
        while True:
            search_seeds.append(seed)
            yield list(map(create_ranking, horizons))

    search_seeds, spec = [], LearnerSpec(learner="uniform")
    monkeypatch.setattr(envelope, "iterate_searches", generate_fake_searches)
    envelope.search_and_fit_envelope(
        spec, compute_horizons(10**6), ADVERSARY, 0, CONFIG.thresholds, Fraction(1, 2)
    )
    assert len(search_seeds) == search_count


def override_envelope_config(monkeypatch, **overrides):
    adversary = ENVELOPE_CONFIG.model_copy(update=overrides)
    monkeypatch.setattr("avgrl.api.envelope.ENVELOPE_CONFIG", adversary)


def test_envelope_contradicts_flawed_learner_and_run_reproduces_its_worst_regret(
    tmp_path, capsys, monkeypatch
):
    override_envelope_config(
        monkeypatch,
        families={"toll": 0.01, "myopic": 0.1},
        search_horizons=[10**4],
        initial_population_size=32,
        offspring_count=4,
        sparse_population_size=0,
        sparse_offspring_count=0,
    )
    command = "envelope --learner optimistic_q --set H=5 --set C=0.5 --horizon 1e5 --rounds 1"
    command += " --seeds 8 --json"
    execute_command([*command.split(), "--output", str(tmp_path)])
    result = json.loads(capsys.readouterr().out)
    assert (result["verdict"], result["caveats"]) == ("contradicted", [])
    assert 0.8 < result["interval"][0] <= result["exponent"] <= result["interval"][1]
    assert len(result["exponents"]) == 3
    assert (result["constants"], result["rewards"]) == ("custom", "known")
    rerun = avgrl.run(result["worst"][-1], "optimistic_q", horizon=1e5, settings={"H": 5, "C": 0.5})
    assert rerun.summary[-1]["mean"] == pytest.approx(result["regret"][-1], rel=0.1)
    assert Path(result["worst"][-1]).with_suffix(".png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("scaling", "is_below_limit"),
    [
        ({}, True),
        ({"H": {"steps_per_pair": -1 / 6, "factor": 1.2}}, False),
        ({"H": {"steps_per_pair": 1 / 6}}, False),
    ],
)
def test_only_balanced_H_has_exponent_below_limit_of_two_thirds(scaling, is_below_limit):
    spec = LearnerSpec(learner="optimistic_q", preset="proof", scaling=scaling)
    overrides = {"families": {"self_loop": 1}, "round_count": 0, "initial_run_count": 1}
    overrides |= {"seed_count": 8, "max_search_horizon": 1, "selection_steps": 1}
    adversary = ADVERSARY.model_copy(update=overrides)
    fit, _ = envelope.search_and_fit_envelope(
        spec,
        [10**5, 2 * 10**5, 4 * 10**5, 8 * 10**5, 16 * 10**5],
        adversary,
        0,
        CONFIG.thresholds,
        Fraction(2, 3),
    )
    assert (fit.exponent.high < fit.limit) == is_below_limit


def test_envelope_passes_reward_options_to_every_simulation(tmp_path, monkeypatch):
    def record_options(spec, candidate, horizon, observation_options):
        options.add(observation_options)
        return create_simulation(spec, candidate, horizon, observation_options)

    options = set()
    stub_rendering(monkeypatch)
    override_envelope_config(monkeypatch, families={"myopic": 0.01})
    monkeypatch.setattr("avgrl.experiments.adversary.evaluator.create_simulation", record_options)
    result = avgrl.envelope(
        "uniform",
        horizon=1e5,
        rounds=0,
        seeds=8,
        bernoulli_rewards=True,
        beside=False,
        output=tmp_path,
    )
    assert options == {ObservationOptions(unknown_rewards=True, bernoulli_rewards=True)}
    assert "unknown Bernoulli rewards" in str(result)


def test_rescaled_schedule_stays_on_suboptimal_self_loop_in_some_runs():
    # The search found this MDP. Its self-loops in state 0 have a gap of 0.1.
    cycle, loop, leak = [0, 0.5, 0.5], [1, 0, 0], [0.0368, 0.4816, 0.4816]
    transitions = [[cycle, loop, loop], *[[leak, cycle, cycle]] * 2]
    rewards = [[0, 0.9, 0.9], *[[0.957, 1, 1]] * 2]
    spec = LearnerSpec(
        learner="optimistic_q", preset="talk", tuned={}, options={"schedule": "rescaled"}
    )
    candidate, T = Candidate(lambda: avgrl.MDP(transitions, rewards)), 10**7
    evaluator = CandidateEvaluator(spec, T, count(0))
    evaluator.evaluate([candidate], 2)
    regrets_per_step = np.array(evaluator.records[candidate].regrets) / T
    assert regrets_per_step == pytest.approx([0.1, 0], abs=1e-3)


def test_evaluator_skips_mdp_on_which_scaled_parameter_is_invalid():
    spec = LearnerSpec(learner="optimistic_q", preset="proof", scaling={"H": {"factor": 0.4}})
    small_span, unit_span = (
        Candidate(partial(registry.load_mdp, name)) for name in ("bandit:span=0", "self_loop")
    )
    evaluator = CandidateEvaluator(spec, 10**4, count(0))
    assert evaluator.evaluate([small_span, unit_span], 1) == [unit_span]


def test_evolve_pool_runs_independent_searches():
    overrides = {"round_count": 1, "initial_population_size": 6, "offspring_count": 2}
    adversary = ADVERSARY.model_copy(update=overrides | {"families": {}, "search_horizons": [1000]})
    pool = evolve_pool(LearnerSpec(learner="uniform"), adversary, first_seed=0)
    assert {base.search for base in pool} == {1, 2, 3}
    assert len({base.mdp.rewards.tobytes() for base in pool}) == len(pool)


def test_evolve_pool_finds_deterministic_transitions_from_sparse_population():
    overrides = {"families": {}, "search_horizons": [1000], "search_count": 1, "round_count": 1}
    overrides |= {"initial_population_size": 0, "offspring_count": 1}
    overrides |= {"sparse_population_size": 12, "sparse_offspring_count": 2}
    pool = evolve_pool(LearnerSpec(learner="uniform"), ADVERSARY.model_copy(update=overrides), 0)
    assert any(base.mdp.dense().max() == 1 for base in pool)


def test_search_worst_case_is_determined_by_seed():
    adversary = ADVERSARY.model_copy(
        update={
            "round_count": 1,
            "initial_population_size": 9,
            "seed_count": 8,
            "families": {},
            "offspring_count": 2,
            "search_count": 1,
        }
    )
    spec = LearnerSpec(learner="epsilon_greedy")
    first, repeated, other = (
        search_worst_case(spec, [1000], adversary, seed)[0][0].measurement_runs.regrets
        for seed in (1, 1, 2)
    )
    assert first == repeated != other


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"claimed": "half"}, "^claimed: "),
        ({"horizon": 100}, "^horizon: should be greater than or equal to 100000"),
        ({"seeds": 1}, "^seeds: "),
        ({"settings": {"c": 1}}, "unknown parameter 'c'"),
    ],
)
def test_envelope_raises_input_error_for_invalid_arguments(arguments, message):
    with pytest.raises(avgrl.InputError, match=message):
        avgrl.envelope("scal", **arguments)


@pytest.mark.parametrize("learner", ["optimistic_q", "relative_q"])
def test_interleaved_runs_on_two_mdps_equal_separate_runs(learner):
    spec = LearnerSpec(learner=learner)
    family, _ = candidates.create_named_families("toll", 0.125)
    batch = [
        (create_simulation(spec, family.get_candidate(index), 10**5), index) for index in (0, 64)
    ]
    interleaved, _ = simulate_batch(batch, [10**5], ignore_progress)
    separate = [simulation.compute_regrets([seed], [10**5])[0] for simulation, seed in batch]
    assert interleaved.tolist() == np.array(separate).tolist()
