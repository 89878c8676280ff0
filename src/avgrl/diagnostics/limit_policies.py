"""Exact diagnostics of the policy that a learner converges to if its estimates are noise-free."""

import numpy as np
lazy from scipy.integrate import solve_ivp

from avgrl.analysis.chain import compute_stationary_distribution
from avgrl.analysis.constants import Analysis
from avgrl.arrays import Floats
from avgrl.diagnostics import Rows
from avgrl.diagnostics.common import (
    PolicyValues,
    compute_discounted_q,
    create_simulation,
    list_deterministic_policies,
)
from avgrl.instances.registry import load_mdp
from avgrl.mdp import MDP
from avgrl.studies.config import DiagnosticConfig

_REWARD_OFFSETS = (-1, -0.5)


def find_limit_policies(config: DiagnosticConfig, first_seed: int) -> Rows:
    """Yield the best policy that is greedy for its own discounted or N-step action values.

    Each value in `config.grid` (the column `reach`) is used as H = 1/(1 − γ) and as N. The column
    `preference` is the largest margin by which those values rank an action above the optimal one.
    """
    for instance in config.instances:
        mdp = load_mdp(instance)
        analysis = Analysis(mdp)
        optimal_gain = analysis.gain[mdp.start]
        optimal_pairs = np.arange(mdp.states), analysis.policy
        policy_values = [PolicyValues(mdp, policy) for policy in list_deterministic_policies(mdp)]
        policy_values.sort(key=lambda values: -values.gain)
        for horizon in config.grid:
            discounted_q = compute_discounted_q(mdp, 1 - 1 / horizon)
            for kind in ("discount", "window"):
                for values in policy_values:
                    is_window = kind == "window"
                    q = values.compute_window_means(int(horizon)) if is_window else discounted_q
                    if np.allclose((values.policy * q).sum(axis=1), q.max(axis=1), 0, 1e-11):
                        yield {
                            "instance": instance,
                            "kind": kind,
                            "reach": horizon,
                            "policy": " ".join(map(str, values.policy.argmax(axis=1))),
                            "loss": round(optimal_gain - values.gain, 12),
                            "preference": round((q.max(axis=1) - q[optimal_pairs]).max(), 10),
                        }
                        break


def measure_action_value_gap(config: DiagnosticConfig, first_seed: int) -> Rows:
    """Yield β(start, optimal action) − β(start, other action) for each window N in `config.grid`.

    β is the exact mean under the uniform random policy, of a single window (`offset` is None) or of
    overlapping windows with B = 4N. A negative value moves MDP-OOMD towards the suboptimal action.
    """
    [mdp] = map(load_mdp, config.instances)
    policy, optimal_action = np.full((mdp.states, 2), 0.5), Analysis(mdp).policy[mdp.start]
    for N in map(int, config.grid):
        means: dict[float | None, Floats] = {
            None: PolicyValues(mdp, policy).compute_window_means(N)
        }
        for offset in _REWARD_OFFSETS:
            means[offset] = compute_overlapping_means(mdp, policy, N, 4 * N, offset)
        for reward_offset, beta in means.items():
            difference = beta[mdp.start, optimal_action] - beta[mdp.start, 1 - optimal_action]
            yield {"N": N, "offset": reward_offset, "lead": round(difference, 9)}


def measure_mean_path_loss(config: DiagnosticConfig, first_seed: int) -> Rows:
    """Yield MDP-OOMD's regret per step if every estimate from overlapping windows were its mean.

    `config.grid` has the steps as fractions of `config.horizon`. The MDP must have two actions.
    """
    [mdp] = map(load_mdp, config.instances)
    steps, optimal_gain = np.multiply(config.grid, config.horizon), Analysis(mdp).gain[mdp.start]
    for arm_name, arm in config.arms.items():
        parameters = create_simulation(mdp, arm, config.horizon).parameters
        arguments = parameters.model_dump(include={"N", "B", "eta", "reward_offset"})
        for t, policy in zip(steps, _integrate_mean_path(mdp, steps, **arguments), strict=True):
            loss = optimal_gain - PolicyValues(mdp, policy).gain
            yield {"arm": arm_name, "steps": t, "loss": float(f"{loss:.4g}")}


def _integrate_mean_path(
    mdp: MDP, steps: Floats, N: int, B: int, eta: float, reward_offset: float
) -> list[Floats]:
    """Return the policy after each of `steps`, from the mean-field ODE of the mirror step.

    With two actions, a mirror step lowers x = 1/π(0|s) − 1/π(1|s) by η·(β(s,0) − β(s,1)). The
    ODE's time is ln(1 + η·episodes), so that the solver needs few steps.
    """

    def compute_derivative(time: float, x: Floats) -> Floats:
        beta = compute_overlapping_means(mdp, _convert_to_policy(x), N, B, reward_offset)
        return np.asarray(np.exp(time) * (beta[:, 1] - beta[:, 0]))

    times, initial_x = np.log1p(eta * steps / B), np.zeros(mdp.states)
    solution = solve_ivp(
        compute_derivative, (0, times[-1]), initial_x, "LSODA", times, rtol=1e-9, atol=1e-9
    )
    return [_convert_to_policy(x) for x in solution.y.T]


def _convert_to_policy(x: Floats) -> Floats:
    """Return the two-action policy π with 1/π(0|s) − 1/π(1|s) = `x[s]`."""
    signed_x = np.column_stack([x, -x])
    return np.asarray(2 / (2 + signed_x + np.hypot(2, signed_x)))


def compute_overlapping_means(
    mdp: MDP, policy: Floats, N: int, B: int, reward_offset: float
) -> Floats:
    """Return the exact mean of β [S][A], with the overlapping windows of the authors' code.

    An episode has `B` steps, and starts from the stationary distribution of `policy`. R_t is the
    sum of `N` rewards from step t, each shifted by `reward_offset`. β(s,a) = (1/n)·Σ R_t/π(a|s),
    over the windows that start at (s,a), where n counts all windows that start at s.

    An action that leaves s reduces n, so n is not independent of the sum. But 1/n = ∫₀¹ z^(n−1) dz,
    and z^n is a product along the path, so a forward-backward pass gives the mean at each z. That
    is a polynomial in z, which Gauss-Legendre quadrature integrates exactly.
    """
    kernel, rewards, window_count = mdp.dense(), mdp.rewards + reward_offset, B - N
    chain = np.einsum("sa,sat->st", policy, kernel)
    reward_chain = np.einsum("sa,sa,sat->st", policy, rewards, kernel)
    nodes, weights = np.polynomial.legendre.leggauss(window_count // 2 + 1)

    # The axes are [step][the state s whose visits are counted][z][the state at that step].
    z_factors = np.ones((B + 1, mdp.states, len(nodes), mdp.states))
    z_factors[:window_count, range(mdp.states), :, range(mdp.states)] = (nodes + 1) / 2
    forward, backward = np.empty_like(z_factors), np.ones_like(z_factors)
    forward[0] = compute_stationary_distribution(chain)
    for t in range(B):
        forward[t + 1] = (forward[t] * z_factors[t]) @ chain
        backward[B - 1 - t] = z_factors[B - 1 - t] * (backward[B - t] @ chain.T)

    tail = np.zeros_like(z_factors[:window_count])  # a window's rewards from its kth step on
    for k in range(N - 1, 0, -1):
        next_backward = backward[k + 1 : k + 1 + window_count]
        tail = z_factors[k : k + window_count] * (next_backward @ reward_chain.T + tail @ chain.T)
    start_weights = np.einsum("tszs,z->tsz", forward[:window_count], weights / 2)
    first_reward_weights, tail_means = (
        np.einsum("sx,sax->sa", np.einsum("tsz,tszx->sx", start_weights, suffix), kernel)
        for suffix in (backward[1 : window_count + 1], tail)
    )
    return np.asarray(rewards * first_reward_weights + tail_means)
