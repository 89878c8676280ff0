"""Helpers that build and step a simulation, and that shorten a command."""

import numpy as np
from hypothesis import settings

from avgrl.analysis.constants import Analysis
from avgrl.api import envelope
from avgrl.instances import registry
from avgrl.simulation.simulator import Simulation
from avgrl.simulation.trajectory import Environment, ObservationOptions

fast_hypothesis_settings = settings(max_examples=60, derandomize=True, deadline=None, database=None)


def build_simulation(
    mdp, learner, horizon=10_000, preset="scaled", observation_options=(), **parameters
):
    """Return a `Simulation` of `learner` on `mdp`, in which `parameters` override `preset`."""
    mdp = registry.load_mdp(mdp)
    environment = Environment(mdp, ObservationOptions(*observation_options))
    return Simulation(environment, Analysis(mdp), learner, horizon, preset, parameters)


def iterate_steps(trajectory, step_count):
    """Advance `trajectory` by `step_count` steps, and yield (t, s, a, s′) after each."""
    for t in range(trajectory.step_count + 1, trajectory.step_count + step_count + 1):
        previous_visits = trajectory.visits
        trajectory.advance_to(t)
        [(s, a)] = np.argwhere(trajectory.visits != previous_visits)
        yield t, s, a, trajectory.state


def shrink_search(monkeypatch):
    """Make `envelope` search a few MDPs of one family. tests/adversary/ covers the search."""
    build_config = envelope._build_adversary_config
    sizes = {"families": {"gap": 0.5}, "grid_size": 2, "search_count": 1, "selection_steps": 10**6}
    sizes |= {"initial_population_size": 8, "sparse_population_size": 4}
    monkeypatch.setattr(
        envelope,
        "_build_adversary_config",
        lambda **arguments: build_config(**arguments).model_copy(update=sizes),
    )


def stub_rendering(monkeypatch):
    """Replace the rendering of figures and diagrams by cheap placeholders."""
    monkeypatch.setattr(
        "avgrl.plotting.figures.render_figure",
        lambda panels, *_: dict.fromkeys(["png", "pdf"], repr(panels).encode()),
    )
    monkeypatch.setattr("avgrl.plotting.diagrams.render_mdp_diagram", lambda diagram: b"image")
    monkeypatch.setattr("avgrl.api.result.encode_figure", lambda figure: {})
