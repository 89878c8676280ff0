"""Candidates for a learner's worst MDP, and the families of MDPs that differ only in a gap."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, cached_property, lru_cache, partial
from math import ceil, log2, sqrt
from typing import NamedTuple

import numpy as np

from avgrl.analysis.constants import Analysis
from avgrl.arrays import Floats
from avgrl.experiments.adversary.parameterization import MDPParameters, scale_small_probabilities
from avgrl.instances import registry
from avgrl.mdp import MDP
from avgrl.simulation.trajectory import Environment, ObservationOptions
from avgrl.studies import format_instance_name

SEARCH_ORIGIN = "the search"
"""The `origin` of an MDP that is not from a named family."""
GAPS_PER_OCTAVE = 32
"""A family's gap halves over this many gap indices."""
_REVERSED_SUFFIX = " reversed"


class Candidate:
    """An MDP that `build_mdp` builds on first use; optionally at `gap_index` in `gap_family`."""

    def __init__(
        self, build_mdp: Callable[[], MDP], gap_family: GapFamily | None = None, gap_index: int = 0
    ) -> None:
        self._build_mdp, self.gap_family, self.gap_index = build_mdp, gap_family, gap_index
        self._environments: dict[ObservationOptions | None, Environment] = {}

    @property
    def search(self) -> int:
        """The number of the search that evolved the MDP, from 1; 0 for a named family."""
        return self.gap_family.base.search if self.gap_family and self.gap_family.base else 0

    @property
    def origin(self) -> str:
        """The MDP's name if it is from a named family, and else `SEARCH_ORIGIN`."""
        return self.gap_family.get_name(self.gap_index) if self.gap_family else SEARCH_ORIGIN

    def list_neighbors(self, horizon: int, offsets: Sequence[int]) -> list[Candidate]:
        """Return the candidates at `gap_index` plus `offsets`, clipped to the range for `horizon`.

        A positive offset gives a smaller gap. A candidate with no gap family returns only itself.
        """
        if self.gap_family is None:
            return [self]
        max_index = self.gap_family.get_gap_indices(horizon)[-1]
        indices = [min(max(self.gap_index + offset, 0), max_index) for offset in offsets]
        return list(map(self.gap_family.get_candidate, indices))

    @property
    def table_key(self) -> tuple[str, float]:
        """The gap family's label and the gap, which identify the candidate in a table."""
        assert self.gap_family, "table_key requires a candidate with a gap_family"
        return self.gap_family.label, self.gap_family.get_gap(self.gap_index)

    def get_boundary(self, horizon: int) -> str:
        """Return the end of the gap range for `horizon` that is within half an octave, or ""."""
        max_index = self.gap_family.get_gap_indices(horizon)[-1] if self.gap_family else 0
        if max_index - self.gap_index < GAPS_PER_OCTAVE / 2:
            return "min_gap"
        return "max_gap" if self.gap_index < GAPS_PER_OCTAVE / 2 else ""

    @cached_property
    def analysis(self) -> Analysis:
        return Analysis(self._build_mdp())

    def get_environment(self, observation_options: ObservationOptions | None = None) -> Environment:
        """Return the MDP's environment with `observation_options`, which is built once."""
        if observation_options not in self._environments:
            self._environments[observation_options] = Environment(
                self.analysis.mdp, observation_options
            )
        return self._environments[observation_options]

    @cached_property
    def niche(self) -> tuple[bool, bool]:
        """Whether S > 2, and whether all actions of a state self-loop with probability over 0.9."""
        kernel = self.analysis.mdp.dense()
        return len(kernel) > 2, bool(np.einsum("sas->sa", kernel).min(axis=1).max() > 0.9)

    @cached_property
    def parameters(self) -> MDPParameters:
        return MDPParameters.from_analysis(self.analysis)


class BaseMDP(NamedTuple):
    """An evolved `mdp` that defines a gap family, and the `gap` that caused the most regret."""

    mdp: MDP
    gap: float
    horizon: int
    """The horizon at which `mdp` was evolved."""
    search: int
    """The number of the search that evolved `mdp`, from 1."""
    label: str


class GapFamily:
    """The MDPs `build_mdp(gap)` for gaps up to `max_gap`. `base` is None for a named family."""

    def __init__(
        self,
        max_gap: float,
        build_mdp: Callable[[float], MDP],
        label: str,
        base: BaseMDP | None = None,
    ) -> None:
        self._max_gap, self.label, self.base = max_gap, label, base
        # Candidates are compared by identity, so each gap index must map to one object.
        self.get_candidate = cache(
            lambda gap_index: Candidate(
                partial(build_mdp, self.get_gap(gap_index)), self, gap_index
            )
        )

    def get_gap(self, gap_index: int) -> float:
        """Return the gap at `gap_index`, rounded to three significant digits."""
        return float(f"{self._max_gap * 2 ** (-gap_index / GAPS_PER_OCTAVE):.3g}")

    def get_name(self, gap_index: int) -> str:
        """Return the name of the MDP at `gap_index`, or `SEARCH_ORIGIN` for an evolved family."""
        if self.base:
            return SEARCH_ORIGIN
        family = self.label.removesuffix(_REVERSED_SUFFIX)
        return format_instance_name(family, self.get_gap(gap_index))

    def get_gap_indices(self, horizon: int) -> range:
        """Return the gap indices down to a gap of about 1/(4·√`horizon`).

        A smaller gap causes less regret than the √T lower bound of every learner.
        """
        octave_count = max(int(log2(4 * self._max_gap * sqrt(horizon))), 0)
        return range(octave_count * GAPS_PER_OCTAVE + 1)


@lru_cache(maxsize=32)
def create_named_families(family: str, max_gap: float) -> tuple[GapFamily, GapFamily]:
    """Return the built-in `family` up to `max_gap`, in the original and the reversed action order.

    With both orders, no tie-breaking rule has an advantage. The result is cached, so that the
    experiments in one process share each candidate's analysis.
    """

    def build_mdp(stride: int, gap: float) -> MDP:
        mdp = registry.load_mdp(format_instance_name(family, gap))
        return MDP(mdp.dense()[:, ::stride], mdp.rewards[:, ::stride], mdp.start)

    return (
        GapFamily(max_gap, partial(build_mdp, 1), family),
        GapFamily(max_gap, partial(build_mdp, -1), family + _REVERSED_SUFFIX),
    )


def create_all_named_families(max_gaps: Mapping[str, float]) -> list[GapFamily]:
    """Concatenate `create_named_families` over `max_gaps`, which is keyed by family name."""
    return [*create_named_families(family, max_gap) for family, max_gap in max_gaps.items()]


def list_octave_candidates(
    gap_families: Iterable[GapFamily], horizon: int, max_count: int
) -> list[Candidate]:
    """Return one candidate per octave of the gap range for `horizon`, in each of `gap_families`.

    A range of more than `max_count` octaves is sampled evenly, starting from the largest gap.
    """
    candidates: list[Candidate] = []
    for family in gap_families:
        indices = family.get_gap_indices(horizon)[::GAPS_PER_OCTAVE]
        candidates += map(family.get_candidate, indices[:: ceil(len(indices) / max_count)])
    return candidates


def create_base_mdp(candidate: Candidate, visits: Floats, horizon: int, search: int) -> BaseMDP:
    """Return the MDP of `candidate`, with the gap that has the largest product with `visits`."""
    gaps = candidate.parameters.gaps
    gap = float(gaps.flat[(visits * gaps).argmax()])
    return BaseMDP(candidate.analysis.mdp, gap, horizon, search, SEARCH_ORIGIN)


def create_evolved_families(base: BaseMDP, scales_probabilities: bool = True) -> list[GapFamily]:
    """Return the gap families of `base`: one that scales its near ties, and a *rescaled* one.

    The near ties are the gaps below 3·`base.gap`. The worst gap is inversely proportional to the
    learner's effective horizon, so the rescaled family tracks that horizon: it scales all gaps and,
    if `scales_probabilities`, the small probabilities. It is omitted if it equals the first.
    """
    parameters = MDPParameters.from_analysis(Analysis(base.mdp))
    kernel, gaps = parameters.kernel, parameters.gaps
    is_near_tie = gaps < 3 * base.gap

    def scale_kernel(factor: float) -> Floats:
        return scale_small_probabilities(kernel, factor) if scales_probabilities else kernel

    def build_mdp(gap: float) -> MDP:
        return parameters._replace(gaps=np.where(is_near_tie, gap / base.gap, 1) * gaps).build_mdp()

    def build_rescaled_mdp(gap: float) -> MDP:
        factor = gap / base.gap
        return parameters._replace(kernel=scale_kernel(factor), gaps=factor * gaps).build_mdp()

    max_gap = base.gap * 2 ** (compute_gap_index(base.gap) / GAPS_PER_OCTAVE)
    families = [GapFamily(max_gap, build_mdp, base.label, base)]
    if not is_near_tie.all() or not np.allclose(scale_kernel(0.5), kernel):
        families.append(GapFamily(max_gap, build_rescaled_mdp, f"{base.label} rescaled", base))
    return families


def predict_candidate(gap_family: GapFamily, horizon: int, gap_exponent: float) -> Candidate:
    """Return the base MDP of `gap_family` at `horizon`, for a worst gap ∝ T^−`gap_exponent`."""
    base = gap_family.base
    assert base, "predict_candidate requires an evolved gap_family"
    offset = compute_gap_offset(horizon / base.horizon, gap_exponent)
    return gap_family.get_candidate(compute_gap_index(base.gap)).list_neighbors(horizon, [offset])[
        0
    ]


def compute_gap_index(gap: float) -> int:
    """Return the index of `gap` in a family whose maximum gap is about 1, or 2·`gap`."""
    return max(GAPS_PER_OCTAVE, round(-GAPS_PER_OCTAVE * log2(gap)))


def compute_gap_offset(horizon_ratio: float, gap_exponent: float) -> int:
    """Return the change in the index of a gap ∝ T^−`gap_exponent` as T grows by `horizon_ratio`."""
    return round(GAPS_PER_OCTAVE * gap_exponent * log2(horizon_ratio))
