"""A procedure on stand-ins."""

FILE = """
    name: test
    roles: {app: {nodes: [app1]}}
    tasks:
      setup: {run: echo ready > data}
    procedures:
      look:
        params: {word: {type: string}}
        tasks:
          read:
            inputs: {word: "{{ params.word }}"}
            run: echo "$word $(cat data)" > "$FORMUP_OUTPUTS/line"
            outputs: [line]
        outputs: {line: "{{ tasks.read.primary.line }}"}
"""


def test_a_procedure_is_rehearsed_on_stand_ins_to_which_the_file_is_applied_first(project):
    project.write(FILE)
    assert (
        "line = it is ready" in project.run("do", "look", "--rehearse", "-P", "word=it is").stdout
    )
    assert project.json("history") == []
