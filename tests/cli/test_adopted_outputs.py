"""Where `adopt` gets the outputs of a task that it does not run."""

import pytest

from tests.support.project import LOCAL

pytestmark = pytest.mark.state_file


def test_a_check_reports_each_nodes_outputs_unless_they_are_given(project):
    project.tasks(
        """
        told:
          run: echo ran >> RECORD; echo 7 > $FORMUP_OUTPUTS/port
          check: echo id-$FORMUP_NODE > $FORMUP_OUTPUTS/id
          outputs: [id, port]
        """,
        LOCAL + "outputs: {told: '{{ tasks.told.nodes }}'}\n",
    )
    project.apply()
    outputs = project.json("outputs")
    for file in project.path.glob(".formup/state.db*"):
        file.unlink()
    assert "give --output told.port=VALUE" in project.run("adopt", "--yes").stdout
    project.run("adopt", "--yes", "--output", "told.port=7")
    project.apply()
    assert (project.json("outputs"), project.record()) == (outputs, ["ran", "ran"])
