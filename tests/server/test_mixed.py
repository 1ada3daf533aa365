"""One stack with nodes that pull and nodes that are reached by SSH."""

HEAD = """
name: test
roles:
  far: {nodes: [far1], transport: pull}
  near: {nodes: [node1]}
"""
TASKS = """
first: {role: near, run: echo one > $FORMUP_OUTPUTS/word, outputs: [word]}
second:
  role: far
  inputs: {heard: "{{ tasks.first.primary.word }}"}
  run: echo $heard-$FORMUP_NODE > $FORMUP_OUTPUTS/word
  outputs: [word]
  teardown: echo second gone >> RECORD
third:
  role: near
  inputs: {heard: "{{ tasks.second.primary.word }}"}
  run: echo $heard-$FORMUP_NODE >> RECORD
  teardown: echo third gone >> RECORD
"""


def test_outputs_flow_from_ssh_to_an_agent_and_back(project, hosts, server):
    hosts(1)
    project.tasks(TASKS, HEAD)
    server.start().enroll("far1")
    project.apply()
    project.apply()
    assert project.take_record() == ["one-far1-node1"]
    project.edit("echo one", "echo two")
    project.apply()
    assert project.take_record() == ["two-far1-node1"]
    project.run("destroy", "--yes")
    assert project.record() == ["third gone", "second gone"]
