"""The table of each instance's constants, from stored records or computed in this process."""

from collections.abc import Iterable
from functools import cache
from typing import Any

from avgrl import storage
from avgrl.analysis.constants import Analysis
from avgrl.instances import registry
from avgrl.mdp import MDP
from avgrl.simulation.policy_evaluation import compute_uniform_gain


def build_constants_record(analysis: Analysis) -> dict[str, Any]:
    """Return the table row (`constants`) and the `gain` and `bias` vectors of `analysis`."""
    mdp, t_mix, rho = analysis.mdp, analysis.t_mix, analysis.rho
    constants = {
        "states": mdp.states,
        "actions": mdp.actions,
        "class": analysis.mdp_class,
        "gain": float(analysis.gain[mdp.start]),
        "uniform_gain": compute_uniform_gain(mdp),
        "bias_span": analysis.bias_span,
        "horizon_span": analysis.horizon_span,
        "diameter": analysis.diameter,
        "t_hit": analysis.t_hit,
        "t_mix_lower": t_mix.lower if t_mix else None,
        "t_mix_upper": t_mix.upper if t_mix else None,
        "rho_lower": rho.lower if rho else None,
        "rho_upper": rho.upper if rho else None,
        "policy": " ".join(map(str, analysis.policy)),
    }
    return {"constants": constants, "gain": analysis.gain.tolist(), "bias": analysis.bias.tolist()}


def format_constants_table(records: dict[str, Any]) -> str:
    """Return the CSV table of `records`, the results of `build_constants_record` by instance."""
    return storage.format_csv(
        {"instance": name} | records[name]["constants"] for name in sorted(records)
    )


@cache
def solve_instance(instance: str) -> tuple[MDP, Analysis]:
    """Return the MDP named `instance` and its analysis, cached for this process."""
    mdp = registry.load_mdp(instance)
    return mdp, Analysis(mdp)


def compute_constants_table(instances: Iterable[str]) -> str:
    """Solve `instances` in this process, and return the CSV table of their constants."""
    return format_constants_table(
        {name: build_constants_record(solve_instance(name)[1]) for name in set(instances)}
    )
