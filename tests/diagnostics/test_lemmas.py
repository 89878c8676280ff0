"""Compares the lemmas' ratios with closed forms and with direct evaluation of their definitions."""

from itertools import product
from math import ceil, log, log2, prod, sqrt

import numpy as np
import pytest
from diagnostics.runner import create_arm, run_diagnostic
from helpers import iterate_steps
from scipy.optimize import brentq

from avgrl.analysis.constants import Analysis
from avgrl.diagnostics import chain_lemmas, estimate_lemmas, mirror_lemmas, q_lemmas, search
from avgrl.diagnostics.common import (
    PolicyValues,
    compute_discounted_q,
    create_simulation,
    sample_estimates,
)
from avgrl.errors import InputError
from avgrl.instances.registry import load_mdp
from avgrl.mdp import MDP
from avgrl.simulation.learner_spec import LearnerSpec

Q_ARM, OOMD_ARM = create_arm("optimistic_q"), create_arm("mdp_oomd")
SYMMETRIC_CHAIN = [[[5, 3]], [[3, 5]]]
"""Its L1 distance to μ = (1/2, 1/2) is 4⁻ᵗ, so t_mix = 1."""


def get_ratios(cases):
    return {case.inequality: case.ratio for case in search.select_witnesses(cases)}


def build_candidate(**arrays):
    defaults = {"reset_weights": [1, 1], "reset_probability": 0}
    return {name: np.array(values, float) for name, values in (defaults | arrays).items()}


@pytest.mark.parametrize("valid_count", [0, 5])
def test_search_raises_if_no_further_candidate_meets_the_hypotheses(valid_count):
    results = iter([[search.Case("sum", 0.0, {})]] * valid_count)
    lemma = search.LemmaSearch(
        lambda S, A: {"x": search.Variable((0, 1), (S, A))}, lambda candidate: next(results, [])
    )
    with pytest.raises(InputError, match=r"shapes: 1,000 consecutive candidates .*\(2, 3\)"):
        search.find_witnesses(lemma, {"shapes": [(2, 3)], "seed_count": 10}, seed=0)


def test_search_reaches_each_maximum_and_skips_invalid_candidates():
    evaluated = []

    def evaluate(candidate):
        x = candidate["x"]
        if x[0] != 3:
            evaluated.append(x)
            yield search.Case("sum", x.sum(), {"x": x})
            yield search.Case("difference", x[:4].sum() - x[4:].sum(), {"x": x})

    lemma = search.LemmaSearch(lambda S, A: {"x": search.Variable(range(4), (S * A,))}, evaluate)
    options = {"shapes": [[1, 5], [2, 4]], "seed_count": 600}
    assert get_ratios(search.find_witnesses(lemma, options, 0)) == {"sum": 23, "difference": 11}
    assert len(evaluated) == 1200
    options |= {"seed_count": 2, "known": [{"x": [0, 9, 9, 9, 0]}]}
    assert get_ratios(search.find_witnesses(lemma, options, 0)) == {"sum": 27, "difference": 27}


def test_search_keeps_violation_that_is_within_its_tolerance():
    ratios = [1, 1 + 1e-12, 1 + 1e-8, 1]
    assert get_ratios(search.Case("x", ratio, {}) for ratio in ratios) == {"x": 1 + 1e-8}


def test_stored_witness_loads_and_reproduces_its_ratio(tmp_path):
    options = {"q-reduction": {"shapes": [[3, 2]], "seed_count": 10}}
    table = run_diagnostic("q_lemmas.search_exact_lemmas", options=options, grid=[2], horizon=3)
    for row in table[table.claim == "q-reduction"].itertuples():
        (tmp_path / "witness.json").write_text(row.mdp)
        analysis = Analysis(load_mdp(str(tmp_path / "witness.json")))
        cases = q_lemmas.compute_reduction_cases(analysis, int(row.setting.removeprefix("H = ")))
        assert get_ratios(cases)[row.inequality] == pytest.approx(row.ratio)
    assert table.candidates.tolist() == [10] * 2 + [3] * 5


@pytest.mark.parametrize("H", [2, 10, 1000])
def test_reduction_matches_closed_form(H):
    # J* = 2/3, the bias span is 8/3, and the optimal chain's second eigenvalue is 5/8.
    analysis = Analysis(load_mdp("gap:delta=0.125,gap=0.125"))
    span_ratio = 3 / 8 / (1 - (1 - 1 / H) * 5 / 8)
    assert get_ratios(q_lemmas.compute_reduction_cases(analysis, H)) == pytest.approx(
        {"gain": 2 / 3 * span_ratio, "span": span_ratio / 2}
    )


def test_step_size_ratios_tend_to_integrals():
    # At H = 2, the weights tend to the density 3x² in x = i/τ.
    ratios = get_ratios(q_lemmas.compute_step_size_cases(2, 500))
    expected = {"lower": 1, "upper": 6 / 5 / 2, "squares": 9 / 5 / 4}
    assert {name: ratios[name] for name in expected} == pytest.approx(expected, rel=0.003)
    assert (ratios["row_sum"], ratios["column_sum"]) == pytest.approx((1, 1), abs=1e-12)


def test_run_ratios_match_definitions_on_replayed_run():
    mdp, T = load_mdp("bandit:span=0.03,gap=0.5"), 300
    [ratios] = q_lemmas.compute_run_ratios(Analysis(mdp), Q_ARM, T, [3])
    simulation = create_simulation(mdp, Q_ARM, T)
    H, trajectory = simulation.parameters.H, simulation.create_trajectory(3)
    gamma, span, L = 1 - 1 / H, 0.03, log(2 * T / 0.05)
    Q, Q_hat = compute_discounted_q(mdp, gamma), trajectory.agent.agent_state.Q_hat.values
    V, V_hat, excesses = Q.max(axis=1), Q_hat.max(axis=1), {}
    regret = learning = martingale = upper = lower = 0
    for _, s, a, s_next in iterate_steps(trajectory, T):
        excesses.setdefault((s, a), []).append(V_hat[s_next] - V[s_next])
        V_hat, tau = Q_hat.max(axis=1), len(excesses[s, a])
        alpha = (H + 1) / (H + np.arange(1, tau + 1))
        weights = [alpha[i] * (1 - alpha[i + 1 :]).prod() for i in range(tau)]
        error = Q_hat[s, a] - Q[s, a] - gamma * np.dot(weights, excesses[s, a])
        upper = max(upper, error / (12 * span * sqrt(H * L / tau)))
        lower = max(lower, (Q / Q_hat).max())
        regret += 1 - span / 2 - mdp.rewards[s, a]
        learning += 0.5 * (a == 0)
        martingale += Q[s, a] - gamma * V[s] - mdp.rewards[s, a]
    learning_bound = 16 * H + 24 * span * sqrt(4 * H * T * L)
    martingale_bound = 2 * span * sqrt(2 * T * log(20)) + 2 * span
    assert ratios == pytest.approx(
        {
            "regret": regret / (T * span / H + learning_bound + martingale_bound),
            "learning": learning / learning_bound,
            "martingale": martingale / martingale_bound,
            "lower": lower,
            "upper": upper,
        }
    )


def test_optimism_is_violated_only_without_bonus():
    arms = {"proof": Q_ARM, "control": create_arm("optimistic_q", H=2, C=1e-6)}
    options = {"shapes": [[2, 2]], "seed_count": 2}
    table = run_diagnostic(
        "q_lemmas.measure_runs",
        ["gap:delta=0.5,gap=0.25"],
        arms,
        options=options,
        grid=[10],
        horizon=2000,
        seed_count=5,
    )
    runs = table[table.case == table.case.max()]
    assert set(table.case.value_counts()) == {5}
    assert table.mdp.dropna().is_unique
    assert runs.lower.max() < 1 < runs.control.min()
    assert runs.uniform_regret.iloc[0] == pytest.approx(2000 * (3 / 5 - 5 / 9))


def test_mixing_ratios_match_closed_form():
    ratios = get_ratios(chain_lemmas.evaluate_mixing(build_candidate(weights=SYMMETRIC_CHAIN)))
    tail = 4.0 ** -ceil(4 * log2(5)) * 4 / 3
    assert ratios == pytest.approx({"time": 1, "distance": 1 / 8, "tail": tail * 5**3})


def test_visit_probability_matches_closed_form():
    cases = chain_lemmas.evaluate_visit_probability(build_candidate(weights=SYMMETRIC_CHAIN))
    N = ceil(4 * log2(9))
    expected = [(5 / 8) ** (k * N) / (1 - 3 / 8) ** k for k in (1, 2, 4)]
    assert [case.ratio for case in cases] == pytest.approx(expected, abs=0, rel=1e-9)


def test_value_bounds_match_closed_form():
    candidate = build_candidate(
        weights=np.repeat(SYMMETRIC_CHAIN, 2, axis=1),
        rewards=[[0, 1], [1, 1]],
        policies=[[[1, 0], [1, 0]]],
    )
    v = 1 / 2 / (1 - 1 / 4)
    ratios = get_ratios(chain_lemmas.evaluate_value_bounds(candidate))
    assert ratios == pytest.approx({"v": v / 5, "q": v / 6})


def test_performance_difference_fails_only_with_other_distribution():
    # Each action selects the next state, and state 1 pays 1. Only state 0 changes its policy.
    candidate = build_candidate(
        weights=[np.eye(2)] * 2,
        rewards=[[0, 0], [1, 1]],
        policies=[[[1, 1], [1, 1]], [[0, 1], [1, 1]]],
    )
    ratios = get_ratios(chain_lemmas.evaluate_performance_difference(candidate))
    assert ratios == pytest.approx({"identity": 1, "control": 1 + 1 / 4 - 1 / 6})


def test_drift_matches_closed_form():
    # The next state is uniform, and the mean reward of state 0 grows by c/2.
    c, N = 0.4, ceil(4 * log2(5))
    candidate = build_candidate(
        weights=np.ones((2, 2, 2)),
        rewards=[[0, 1], [0, 0]],
        policies=np.ones((1, 2, 2)),
        direction=[[0, 1], [0, 0]],
        change=c,
    )
    w = c * N * (N + 1) / 2 + 6 * c * N + 2 / 25
    assert get_ratios(chain_lemmas.evaluate_drift(candidate)) == pytest.approx(
        {
            "gain": 1 / 24,
            "v": c / 4 / w,
            "q": c / 4 / (w + 6 * c),
            "beta": N * c / 4 / (w + 6 * c * (N + 2)),
        }
    )


def test_mismatch_ratios_match_closed_form():
    # μ* = (1/2, 1/2), and the other action gives (9/10, 1/10).
    candidate = build_candidate(weights=[[[1, 1], [9, 1]]] * 2, rewards=[[1, 0], [1, 0]])
    rho = 5 / 9 + 5
    assert get_ratios(chain_lemmas.evaluate_mismatch(candidate)) == pytest.approx(
        {"states": 2 / rho, "hitting": rho / 10, "tau": rho / (25 * 2)}
    )


@pytest.fixture(scope="module")
def slow_values():
    """A policy's values on an MDP that mixes slowly, so that a short window is biased."""
    kernel = [[[0.9, 0.1], [0.4, 0.6]], [[0.05, 0.95], [0.3, 0.7]]]
    return PolicyValues(MDP(kernel, [[0.2, 0], [1, 0.7]]), np.array([[0.3, 0.7], [0.6, 0.4]]))


def test_estimate_error_matches_enumeration_of_algorithm_3(slow_values):
    N, B, start = 2, 7, 1
    P, r, policy = slow_values.mdp.dense().tolist(), slow_values.mdp.rewards, slow_values.policy
    error, moments = estimate_lemmas.compute_estimate_error(slow_values, N, B, start), np.zeros(3)
    for later_states, actions in product(product((0, 1), repeat=B - 1), product((0, 1), repeat=B)):
        states, samples, t = (start, *later_states), [], 0
        pairs = list(zip(states, actions, strict=True))
        while t < B - N:
            if states[t] == 0:
                samples.append(sum(r[pair] for pair in pairs[t : t + N + 1]) * (actions[t] == 0))
            t += 2 * N if states[t] == 0 else 1
        z = sum(samples) / policy[0, 0] / max(len(samples), 1) - error.beta
        probability = prod(policy[pair] for pair in pairs)
        probability *= prod(
            P[s][a][s_next] for (s, a), s_next in zip(pairs, later_states, strict=False)
        )
        moments += probability * z ** np.arange(3)
    assert moments == pytest.approx([1, error.bias, error.mean_square], rel=1e-10)
    window_mean = slow_values.compute_window_means(N + 1)[0, 0]
    assert error.window_bias == pytest.approx(window_mean - error.beta)


def test_estimate_error_matches_learner_with_many_windows(slow_values):
    simulation = create_simulation(slow_values.mdp, OOMD_ARM, 10**6, N=2, B=60, eta=0)
    by_start = [estimate_lemmas.compute_estimate_error(slow_values, 2, 60, s) for s in (0, 1)]
    beta, _, bias, mean_square = slow_values.compute_stationary_distribution() @ by_start
    errors = sample_estimates(simulation, slow_values.policy, 4000, 0) - beta
    for sample, expected in [(errors, bias), (errors**2, mean_square)]:
        assert sample.mean() == pytest.approx(expected, abs=3 * sample.std() / sqrt(4000))


def test_sampled_square_error_agrees_with_exact_one_at_proof_preset():
    options = {"shapes": [[2, 2]], "seed_count": 8}
    table = run_diagnostic(
        "estimate_lemmas.search_estimate_lemmas", [], {"p": OOMD_ARM}, options=options, horizon=2000
    )
    ratios = table.set_index("inequality").ratio
    assert table.claim.tolist() == ["oomd-window"] * 2 + ["oomd-variance"] * 2
    assert ratios["sampled"] == pytest.approx(ratios["square"], rel=0.25)
    assert 0 < ratios["bias"] < ratios["window"] < 1e-5


def take_reference_step(x, gain):
    """Return the maximizer of ⟨y, gain⟩ minus the log barrier's divergence from `x`, at η = 1."""
    offsets = 1 / x - gain
    multiplier = brentq(
        lambda k: (1 / (offsets + k)).sum() - 1, 0.5 - offsets.min(), 1e3, xtol=1e-15
    )
    return 1 / (offsets + multiplier)


def test_mirror_ratios_match_algorithm_5():
    C, eta, T = 2, 1 / 540, 30
    candidate = build_candidate(
        lengths=[10, 10],
        last_length=10,
        x=[[1, 0, 0], [0, 1, 1], [1, 1, 0]],
        weighted=[0, 1, 1],
        alternates=[0, 0, 1],
        step_size=eta * C,
        start=[[1, 1, 2]],
        loss=[[100, 0, 0]],
        direction=[[0, 1, 0]],
    )
    policy = policy_prime = np.full(3, 1 / 3)
    beta, gains, variation, max_change = np.zeros(3), 0, 0, 0
    for k in range(T):
        x = candidate["x"][k // 10][:: -1 if k >= 20 and k % 2 else 1]
        previous_beta, beta = beta, C * x / (policy * x.sum() if k >= 10 else 1)
        gains += (1 - 1 / T) * beta + beta.mean() / T - policy @ beta
        variation += (policy**2 * (beta - previous_beta) ** 2).sum()
        policy_prime = take_reference_step(policy_prime, eta * beta)
        previous_policy, policy = policy, take_reference_step(policy_prime, eta * beta)
        max_change = max(max_change, np.abs(policy / previous_policy - 1).max())
    start, b1 = np.array([1, 1, 2]) / 4, candidate["loss"][0]
    a1 = take_reference_step(start, -eta * b1)
    a2 = take_reference_step(start, -eta * (b1 + np.array([0, 12 * C, 0]) / a1))
    cases = [*mirror_lemmas.compute_sequence_cases(candidate)]
    assert get_ratios([*cases, *mirror_lemmas.evaluate_stability(candidate)]) == pytest.approx(
        {
            "regret": gains.max() / (3 * log(T) / eta + 8 * eta * variation),
            "episode": max_change / (120 * eta * C),
            "step": np.abs(a2 / a1 - 1).max() / (60 * eta * C),
        }
    )


def test_policy_regret_matches_mean_path_and_uniform_play():
    arm = LearnerSpec(learner="mdp_oomd", preset="proof", method="aggregated")
    learning, uniform = run_diagnostic(
        "oomd_runs.measure_policy_regret",
        ["bandit"],
        {"proof": arm},
        grid=[20],
        horizon=2**20,
        seed_count=1,
        options={"hitting_times": [164]},
    ).itertuples()
    T = 10**20
    parameters = create_simulation(load_mdp("bandit"), OOMD_ARM, T).parameters
    N, B, eta = parameters.N, parameters.B, parameters.eta
    # The worse action has 1/π − 1/(1 − π) = η·gap·k, so the loss integrates to a logarithm.
    assert learning.regret == pytest.approx(B / eta * (log(eta * 0.9 * T / B) - 1), rel=0.15)
    assert learning.bound == pytest.approx(
        2 * B * log(T) / eta + 2 * eta * T * N**3 / B + eta**3 * T * N**6
    )
    assert (uniform.B > 2**20, uniform.regret, uniform.rate) == pytest.approx((True, 2**19, 2**11))


def test_optimistic_step_reduces_variation_by_window_count():
    # With π = 1/2 and R ≈ N/2, π·β̂ is about R/2, with the variance R²/(4M) for M = B/2N windows.
    arms = {"proof": create_arm("mdp_oomd", N=50, B=2000, eta=1e-7)}
    table = run_diagnostic(
        "oomd_runs.measure_optimistic_step", ["bandit"], arms, horizon=2 * 10**6, seed_count=1
    )
    assert table.variation[0] == pytest.approx((20 + 1) / 2, rel=0.15)
    assert table.regret[0] == pytest.approx(1, abs=1e-3)


def test_counterexamples_match_closed_forms():
    table = run_diagnostic(
        "errata.compute_counterexamples", [], {"q": Q_ARM, "oomd": OOMD_ARM}, grid=[4096]
    )
    rows = table.groupby(["claim", "version"])
    assert rows["observed"].agg(list).tolist() == [[1], [0], [2], [0], *[[0.5, 3.5, 15.5]] * 2]
    assert rows.limit.agg(list)["erratum-3"].tolist() == [[0, 0, 0], [16, 64, 256]]
    assert table.limit[0] == pytest.approx(2 * (6 + 49) / 4096**2, rel=1e-3)
