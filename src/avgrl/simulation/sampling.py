"""A counter-based random number generator, and O(1) sampling of next states by the alias method.

A step's random numbers depend only on a key and the step number t, so a run can pause at any step.

In an alias table (Walker's method), each row of the kernel has a power-of-two number of slots. The
low bits of one 64-bit sample select a slot. Comparing the whole sample with the slot's threshold
then selects one of the slot's two states.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from avgrl.arrays import Floats, Ints
from avgrl.caching import compile_cached
from avgrl.learners.common.compilation import hot

_MAX_PADDED_SLOTS = 2**17
"""Rows are padded to equal width if the padded table has at most this many slots."""
_MAX_FULL_WIDTH_SLOTS = 2**13
"""A larger table is packed, to fit the processor's cache."""


class RngKeys(NamedTuple):
    """The keys of a run's two random streams."""

    transition_key: np.uint64
    action_key: np.uint64


@hot
def generate_bits(key: np.uint64, t: int) -> np.uint64:
    """Return output `t` of SplitMix64 (Steele, Lea and Flood 2014) with the seed `key`."""
    z = key + np.uint64(t) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@hot
def generate_uniform(key: np.uint64, t: int) -> float:
    """Return sample `t` of the stream `key`, uniform on [0, 1)."""
    return float(np.int64(generate_bits(key, t) >> np.uint64(11)) * 2.0**-53)


class AliasTable(NamedTuple):
    """The alias tables of all rows of a transition kernel, as flat arrays."""

    rows: NDArray[np.uint32]
    """Two words per row: twice the index of its first slot, and twice the mask of its slots."""
    slots: NDArray[np.uint64] | NDArray[np.uint32]
    """Two words per slot: its threshold, and its alias and first state, in 32 bits each.

    A *packed* table has one word per slot. A quarter of it is the threshold's high bits, and the
    rest the two states.
    """
    full_thresholds: NDArray[np.uint64] | None
    """If the table is packed, the 64-bit thresholds that break ties; otherwise None."""
    shift: np.uint8
    """If nonzero, `rows[2i]` is i << shift, which saves one dependent load per step."""

    def reorder_rows(self, order: Ints) -> AliasTable:
        """Return a table whose row i is row `order.flat[i]` of this table."""

        def reorder_array(array: Any) -> Any:
            return None if array is None else array.reshape(order.size, -1)[order].ravel()

        if self.shift:
            slots, thresholds = reorder_array(self.slots), reorder_array(self.full_thresholds)
            return _create_table(self.rows, slots, thresholds, self.shift)
        return _create_table(reorder_array(self.rows), self.slots, self.full_thresholds, self.shift)


def _create_table(rows: Any, slots: Any, full_thresholds: Any, shift: int | np.uint8) -> AliasTable:
    rows, slots = rows.ravel(), slots.ravel()
    rows.flags.writeable = slots.flags.writeable = False  # runs on other threads share them
    return AliasTable(rows, slots, full_thresholds, np.uint8(shift))


@hot
def sample_next_state(table: AliasTable, row: np.uint64, bits: np.uint64) -> int:
    """Return the state that the 64 random `bits` select from `row` (s·A + a) of `table`."""
    unit, row_offset = np.uint64(1), row + row  # Numba promotes uint64 + int64 to a float
    if table.shift:
        slot = (row << table.shift) + (bits & ((unit << table.shift) - unit - unit))
    else:
        slot = table.rows[row_offset] + (bits & table.rows[row_offset + unit])
    return _select_state(table.slots, table.full_thresholds, slot, bits)


@hot
def _select_state(slots: Any, full_thresholds: Any, offset: np.uint64, bits: np.uint64) -> int:
    """Return slot `offset`/2's alias if `bits` is at least its threshold, else its first state."""
    if full_thresholds is None:
        threshold, states = slots[offset], slots[offset + np.uint64(1)]
        return int(np.uint32(states >> np.uint64(32) if bits >= threshold else states))
    word_size, index = np.iinfo(slots.dtype).bits, offset >> np.uint64(1)
    state_size = np.uint64(3 * word_size // 8)
    slot, high_bits = np.uint64(slots[index]), bits >> np.uint64(64 - word_size)
    # Selecting only after the tie-break would compile to an unpredictable branch.
    state = slot >> state_size if high_bits >= slot else slot
    if (high_bits ^ slot) >> (state_size + state_size) == 0:
        state = slot >> state_size if bits >= full_thresholds[index] else slot
    return int(np.uint32(state & np.uint64((1 << state_size) - 1)))


class OutcomeTable(NamedTuple):
    """With random rewards, the alias table selects an outcome: an index into these arrays."""

    next_states: NDArray[np.uint32]
    rewards: Floats


@hot
def read_outcome(
    outcomes: OutcomeTable | None, sample: int, mean_reward: float
) -> tuple[int, float]:
    """Return the next state and the reward for the alias table's `sample`.

    The compiler removes the branch, since the type of `outcomes` decides it.
    """
    if outcomes is None:
        return sample, mean_reward
    return int(outcomes.next_states[sample]), outcomes.rewards[sample]


def build_alias_table(kernel: sparse.csr_array) -> AliasTable:
    """Build the alias table of `kernel`, whose rows are distributions over next states."""
    indptr = kernel.indptr.astype(np.int64)
    widths = 1 << np.frexp(np.diff(indptr) - 1)[1].astype(np.int64)
    rows = 2 * np.column_stack([np.cumsum(widths) - widths, widths - 1]).astype(np.uint32)
    slots = np.empty((widths.sum(), 2), np.uint64)
    buffers = np.empty(widths.max()), np.empty((2, widths.max()), np.int64)
    _fill_slots(indptr, kernel.indices.astype(np.uint32), kernel.data, rows, slots, *buffers)
    max_width, shift = int(widths.max()), 0
    if max_width * len(rows) <= max(len(slots), _MAX_PADDED_SLOTS):
        shift = max_width.bit_length()
        if max_width * len(rows) > len(slots):  # repeating a row's slots changes no sample
            slots = slots[(rows[:, :1] // 2 + np.arange(max_width) % widths[:, None]).ravel()]
    if len(slots) <= _MAX_FULL_WIDTH_SLOTS or kernel.shape[1] > 2**24:
        return _create_table(rows, slots, None, shift)
    word_type, state_size = (np.uint32, 12) if kernel.shape[1] <= 2**12 else (np.uint64, 24)
    thresholds, states = slots.T
    high_bits = thresholds >> (64 - 2 * state_size // 3)
    packed = (high_bits << state_size | states >> 32) << state_size | states & (2**32 - 1)
    return _create_table(rows, packed.astype(word_type), thresholds.copy(), shift)


@compile_cached()
def _fill_slots(
    indptr: Any, states: Any, probabilities: Any, rows: Any, slots: Any, mass: Any, stacks: Any
) -> None:
    """Fill `slots` from the CSR arrays by Vose's algorithm. `mass` and `stacks` are buffers.

    Each slot with a mass below 1 receives the remainder from a slot with a mass of at least 1.
    """
    for row in range(len(rows)):
        offset, width = int(rows[row, 0]) // 2, int(rows[row, 1]) // 2 + 1
        start, last = indptr[row], indptr[row + 1] - 1
        small_count = large_count = 0
        for i in range(width):
            mass[i] = probabilities[start + i] * width if start + i <= last else 0.0
            state = np.uint64(states[min(start + i, last)])
            slots[offset + i, 0], slots[offset + i, 1] = 0, state | state << np.uint64(32)
            if mass[i] < 1:
                stacks[0, small_count] = i
                small_count += 1
            else:
                stacks[1, large_count] = i
                large_count += 1
        while small_count and large_count:
            small_count -= 1
            small, large = stacks[0, small_count], stacks[1, large_count - 1]
            primary = np.uint64(states[min(start + small, last)])
            slots[offset + small, 0] = np.uint64(max(mass[small], 0.0) * 2.0**64)
            slots[offset + small, 1] = primary | np.uint64(states[start + large]) << np.uint64(32)
            mass[large] = (mass[large] - 1) + mass[small]
            if mass[large] < 1:
                stacks[0, small_count] = large
                small_count, large_count = small_count + 1, large_count - 1
