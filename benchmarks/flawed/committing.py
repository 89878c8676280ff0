"""SCAL, which stops learning after `coefficient`·T^`power` steps and keeps its last policy.

With probability `epsilon` it takes a random action.
"""

from typing import NamedTuple

import numpy as np

from avgrl import cold, hot
from avgrl.learners import ucrl2, ucrl2b

TITLE = "SCAL that commits"


class CommittingState(NamedTuple):
    scal: ucrl2b.Ucrl2bState
    last_step: float
    epsilon: float
    action_count: int


def start(
    rewards: np.ndarray,
    random: np.random.Generator,
    horizon: int,
    span: float,
    coefficient: float = 1.0,
    power: float = 0.5,
    epsilon: float = 0.0,
) -> CommittingState:
    parameters = ucrl2b.Parameters(delta=1 / horizon, confidence=0.2, span=max(span, 1))
    scal = ucrl2b.create_agent(parameters, rewards, random).agent_state
    return CommittingState(scal, coefficient * horizon**power, epsilon, rewards.shape[1])


@hot
def act(agent_state: CommittingState, s: int, draw: float) -> int:
    if draw < agent_state.epsilon:
        return int(draw / agent_state.epsilon * agent_state.action_count)
    return ucrl2.act(agent_state.scal, s, draw)


@hot
def observe(agent_state: CommittingState, t: int, s: int, a: int, r: float, s_next: int) -> bool:
    return t <= agent_state.last_step and ucrl2.observe(agent_state.scal, t, s, a, r, s_next)


@cold
def plan(agent_state: CommittingState, t: int) -> None:
    ucrl2b.plan(agent_state.scal, t)
