"""An apply with nothing to do costs no more than its plan."""

from formup._clusterfile.resolver import Resolver

TASKS = """
make: {run: echo 7 > $FORMUP_OUTPUTS/id, outputs: [id], teardown: echo old >> RECORD}
use: {inputs: {id: "{{ tasks.make.here.id }} {{ node.name }}"}, run: "true", rollout: {window: 1}}
never: {when: "tasks.make.here.id == '8'", run: echo 1 > $FORMUP_OUTPUTS/id, outputs: [id]}
"""


def test_each_unit_is_resolved_once_unless_a_record_must_be_renewed(project, monkeypatch):
    project.tasks(TASKS)
    project.apply()
    resolved, resolve = [], Resolver.__call__

    def noted(self, node, results):
        resolved.append((self.task.name, node))
        return resolve(self, node, results)

    monkeypatch.setattr(Resolver, "__call__", noted)
    assert "4 unchanged" in project.apply().stderr
    assert len(resolved) == len(set(resolved)) == 6

    project.edit("echo old", "echo new")
    assert project.changed() == {}
    project.path.joinpath("formup.yaml").unlink()
    project.run("destroy", "--yes", "--name", "test")
    assert project.record() == ["new", "new"]
