"""The uniform random policy: a baseline that does not learn."""

from typing import NamedTuple

import numpy as np

from avgrl.arrays import Floats
from avgrl.learners.common.compilation import hot
from avgrl.learners.common.protocol import Agent, BaseParameters, LearnerMetadata, Preset, Problem

METADATA = LearnerMetadata(title="uniform random policy", is_model_based=False, color="#888888")
PRESETS: dict[str, Preset] = {"scaled": lambda problem, overrides, tuned: {}}
Parameters = BaseParameters


class UniformPolicyState(NamedTuple):
    action_count: int


@hot
def act(agent_state: UniformPolicyState, s: int, uniform_sample: float) -> int:
    return int(uniform_sample * agent_state.action_count)


@hot
def observe(agent_state: UniformPolicyState, t: int, s: int, a: int, r: float, s_next: int) -> bool:
    return False


def create_agent(parameters: Parameters, rewards: Floats, rng: np.random.Generator) -> Agent:
    return Agent(UniformPolicyState(rewards.shape[1]), act, observe)


def get_warnings(parameters: Parameters, problem: Problem) -> list[str]:
    return []
