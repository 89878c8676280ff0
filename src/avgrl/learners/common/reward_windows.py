"""Streaming sums of MDP-OOMD's reward windows, in memory that is independent of B."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from avgrl.arrays import Floats, Ints
from avgrl.learners.common.compilation import hot


class RewardWindows(NamedTuple):
    """The sums and counts of one episode's completed windows, by their first state and action."""

    sums: Floats
    """The total reward of the windows that start at (s, a)."""
    counts: Floats
    state_counts: Floats
    """The number of windows that start in each state."""
    states: NDArray[np.uint32]
    """The states that have a window. The last entry holds their number."""
    next_start: Ints
    """The first step of the episode at which each state's next window may start."""
    recent_pairs: NDArray[np.uint32]
    """A ring buffer of the latest steps' (s, a)."""
    recent_totals: Floats
    """A ring buffer of the episode's cumulative reward before each of those steps."""
    first_step: Ints
    episode_length: int
    start_limit: int
    """A window may start only in the first `start_limit` steps of an episode."""
    length: int
    spacing: int
    """The minimum number of steps between the starts of two windows of one state."""


def create_windows(
    shape: tuple[int, ...], episode_length: int, start_limit: int, length: int, spacing: int
) -> RewardWindows:
    """Create empty windows for `shape` = (S, A). The other arguments are `RewardWindows` fields."""
    state_count, buffer_size = shape[0], 1 << length.bit_length()
    return RewardWindows(
        sums=np.zeros(shape),
        counts=np.zeros(shape),
        state_counts=np.zeros(state_count),
        states=np.zeros(state_count + 2, np.uint32),
        next_start=np.zeros(state_count, np.int64),
        recent_pairs=np.zeros((buffer_size, 2), np.uint32),
        recent_totals=np.zeros(buffer_size),
        first_step=np.ones(1, np.int64),
        episode_length=episode_length,
        start_limit=start_limit,
        length=length,
        spacing=spacing,
    )


@hot
def record_step(windows: RewardWindows, t: int, s: int, a: int, r: float) -> bool:
    """Record (`s`, `a`, `r`) as step `t`, and return whether that step ends the episode."""
    pairs, totals = windows.recent_pairs, windows.recent_totals
    mask = len(totals) - 1
    step = t - windows.first_step[0]
    index = np.uint64(step & mask)
    pairs[index, 0], pairs[index, 1] = s, a
    totals[np.uint64((step + 1) & mask)] = total = totals[index] + r

    start = step + 1 - windows.length
    if np.uint64(start) < np.uint64(windows.start_limit):  # unsigned, so it also tests start ≥ 0
        start_index = np.uint64(start & mask)
        state, action = pairs[start_index, 0], pairs[start_index, 1]
        if start >= windows.next_start[state]:
            windows.next_start[state] = start + windows.spacing
            windows.sums[state, action] += total - totals[start_index]
            windows.counts[state, action] += 1
            # Branch-free: the state is always written, but the list grows only if it is new.
            windows.states[windows.states[-1]] = state
            windows.states[-1] += windows.state_counts[state] == 0
            windows.state_counts[state] += 1
    return bool(step + 1 == windows.episode_length)


@hot
def reset_windows(windows: RewardWindows, t: int) -> None:
    """Clear `windows` for the episode that starts at step `t` + 1."""
    for i in range(windows.states[-1]):
        s = windows.states[i]
        windows.state_counts[s] = windows.next_start[s] = 0
        for a in range(windows.sums.shape[1]):
            windows.sums[s, a] = windows.counts[s, a] = 0
    windows.states[-1] = 0
    windows.recent_totals[0] = 0
    windows.first_step[0] = t + 1
