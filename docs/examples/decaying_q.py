"""Discounted ε-greedy Q-learning, with ε proportional to 1/t."""

from typing import NamedTuple

import numpy as np

from avgrl import hot

TITLE = "Decaying ε"
RANGES = {"explore": (1, 10_000), "gamma": (0.9, 0.9999)}


class AgentState(NamedTuple):
    q: np.ndarray
    visits: np.ndarray
    greedy: np.ndarray
    epsilon: np.ndarray
    explore: float
    gamma: float


def start(rewards: np.ndarray, explore: float = 100.0, gamma: float = 0.99) -> AgentState:
    q, greedy = np.full(rewards.shape, 1 / (1 - gamma)), np.zeros(len(rewards), np.uint32)
    return AgentState(q, np.zeros(rewards.shape), greedy, np.ones(1), explore * rewards.size, gamma)


@hot
def act(memory: AgentState, s: int, draw: float) -> int:
    if draw < memory.epsilon[0]:
        return int(draw / memory.epsilon[0] * memory.q.shape[1])
    return memory.greedy[s]


@hot
def observe(memory: AgentState, t: int, s: int, a: int, r: float, s_next: int) -> None:
    q, gamma = memory.q, memory.gamma
    memory.epsilon[0] = min(1.0, memory.explore / t)
    memory.visits[s, a] += 1
    alpha = 1 / (1 + (1 - gamma) * memory.visits[s, a])
    q[s, a] += alpha * (r + gamma * q[s_next, memory.greedy[s_next]] - q[s, a])
    max_value = q[s, memory.greedy[s]]
    for b in range(q.shape[1]):
        if q[s, b] > max_value:
            memory.greedy[s], max_value = b, q[s, b]
