"""Parsing of MDP sources, and loading of public MDP files."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from avgrl.analysis.constants import Analysis
from avgrl.errors import InputError
from avgrl.instances import files, registry


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("river_swim", []),
        ("river_swim:jump=0.01", []),
        ("gymnasium:FrozenLake-v1", []),
        ({"P": [[1]], "R": [0]}, []),
        ("model.npz", ["model.npz"]),
        ("v1.old/Model.NPZ:order=ASS,transitions=a.b,rewards=c.d", ["v1.old/Model.NPZ"]),
        ("run.a:1/model.csv:start=in/out", ["run.a:1/model.csv"]),
        (r"C:\data\model.mat:order=SSA", [r"C:\data\model.mat"]),
        (r"C:\a (1)\P.mat:costs=D:\b (2)\C.mat,start=1", [r"C:\a (1)\P.mat", r"D:\b (2)\C.mat"]),
        (r"\\server\share\model.csv", [r"\\server\share\model.csv"]),
        ("P.mat:rewards=data/R.mat,order=ASS", ["P.mat", "data/R.mat"]),
        ("moves.csv:costs=prices.csv", ["moves.csv", "prices.csv"]),
    ],
)
def test_get_source_paths_returns_model_and_payoff_files(source, expected):
    assert registry.get_source_paths(source) == list(map(Path, expected))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("river_swam", "unknown MDP 'river_swam'; choose from .*river_swim"),
        ("river_swim:size=3", "unknown parameter 'size'"),
        ("absent.json", "absent.json: No such file"),
        ("absent.npz:ASS", "absent.npz: expected KEY=VALUE, found 'ASS'"),
        ("absent.npz:order=AAS", "absent.npz: order: should be 'SAS', 'ASS' or 'SSA'"),
        ("absent.csv:order=ASS", "absent.csv: unknown option 'order'"),
        ("absent.csv:reward=a,cost=b", "at most one name .* found reward=a and cost=b"),
        ("absent.csv:rewards=b.npz", "unknown type of second file '.npz'; choose from .csv"),
        ("prism.tra", "unknown file type '.tra'.* edge list.* state,action,next_state"),
        ("cassandra.mdp", "unknown file type '.mdp'.* edge list"),
        (None, "expected an MDP, .* found NoneType"),
        (([[1]], [0]), "found tuple; for arrays, pass avgrl.MDP"),
        (b"river_swim", "found bytes"),
        ({}, "found no transitions among no arrays"),
        ({"P": [[1]], "R": [0], "order": "AAS"}, "order: should be 'SAS'"),
    ],
)
def test_load_mdp_raises_input_error_for_invalid_source(source, message):
    with pytest.raises(InputError, match=message):
        registry.load_mdp(source)


def test_load_mdp_accepts_path_like_objects(tmp_path):
    files.write(registry.load_mdp("river_swim"), tmp_path / "model.npz")
    [entry] = os.scandir(tmp_path)
    assert registry.load_mdp(entry).states == 6
    assert registry.get_source_paths(entry) == [tmp_path / "model.npz"]


def test_failed_write_removes_its_temporary_file(tmp_path):
    (tmp_path / "taken.json").mkdir()
    with pytest.raises(InputError, match="cannot be written"):
        files.write(registry.load_mdp("river_swim"), tmp_path / "taken.json")
    assert list(tmp_path.rglob("*")) == [tmp_path / "taken.json"]


def test_loading_npz_does_not_import_libraries_of_other_formats(tmp_path):
    files.write(registry.load_mdp("river_swim"), tmp_path / "model.npz")
    code = "import sys, avgrl.instances.registry as c; c.load_mdp(sys.argv[1]); print(*sys.modules)"
    command = [sys.executable, "-c", code, tmp_path / "model.npz"]
    imported = subprocess.check_output(command, text=True).split()
    assert {"pandas", "scipy.io", "gymnasium"}.isdisjoint(imported)


@pytest.fixture
def public_directory():
    """Return a directory with files from marekpetrik/craam2 and icu-sepsis/icu-sepsis."""
    directory = os.environ.get("AVGRL_PUBLIC_FILES")
    if not directory or not Path(directory).is_dir():
        pytest.skip("AVGRL_PUBLIC_FILES is not a directory")
    return directory


def test_craam_river_swim_is_solved_and_multi_model_file_is_rejected(public_directory):
    analysis = Analysis(registry.load_mdp(f"{public_directory}/craam_riverswim_mdp.csv"))
    assert analysis.gain == pytest.approx(668.80733945, rel=1e-10)
    assert analysis.bias_span == pytest.approx(15055.0459, rel=1e-8)
    with pytest.raises(InputError, match="idoutcome"):
        registry.load_mdp(f"{public_directory}/craam_small_oneaction.csv")


def test_icu_sepsis_loads_with_absorbing_state_and_zero_gain(public_directory):
    mdp = registry.load_mdp(
        f"{public_directory}/icu_sepsis_dynamics.npz:transitions=tx_mat,rewards=r_mat"
    )
    assert (mdp.states, mdp.actions) == (716, 25)
    assert (mdp.dense()[715, :, 715] == 1).all()
    assert Analysis(mdp).gain == pytest.approx(0)
