"""Templates with the answers of real Heat. `rig/ask_heat.py` records and checks them."""

import json

import pytest
from click.testing import CliRunner

from formup._cli.group import cli as formup
from tests.support.project import ROOT

CASES = sorted(path.parent for path in (ROOT / "tests/cases/hot").glob("*/case.json"))


def run(*args):
    return CliRunner().invoke(formup, [*map(str, args)], catch_exceptions=False)


@pytest.mark.parametrize("folder", CASES, ids=lambda folder: folder.name)
def test_a_template_gives_what_it_gives_in_heat(folder, tmp_path):
    case = json.loads((folder / "case.json").read_text())
    stack = ["-f", folder / "template.yaml", "--name", "case", "--state", tmp_path / "state.db"]
    given = [word for name in case["environments"] for word in ("-e", folder / name)]
    given += [word for pair in case["parameters"].items() for word in ("-P", "=".join(pair))]
    applied = run("apply", "--yes", "--json", *stack, *given)
    expected = case["expect"]
    if expected.get("error"):
        assert applied.exit_code == 2, applied.output
        found = json.loads(applied.stdout)["diagnostics"]
        words = " ".join(f"{d['file']} {d['message']}" for d in found if d["severity"] == "error")
        assert [word for word in expected["mentions"] if word not in words] == []
    else:
        assert applied.exit_code == 0, applied.output
        outputs = json.loads(run("outputs", "--json", "--show-secrets", *stack).stdout)
        # As text, so that 1, 1.0 and true differ.
        assert json.dumps(outputs, sort_keys=True) == json.dumps(
            expected["outputs"], sort_keys=True
        )
