"""A playbook that runs `together`, on machines that reboot."""

from tests.support.tools import program


def test_ansibles_own_reboot_and_async_work_over_a_link(project, machines):
    fleet = machines(1)
    project.env["PATH"] += f":{program('ansible', 'ansible-playbook').parent}"
    project.tasks(
        """
        site:
          ansible:
            together: true
            gather_facts: false
            tasks:
              - reboot: {}
              - wait_for_connection: {}
              - {shell: echo back >> RECORD, async: 60, poll: 1}
        """,
        fleet.head,
    )
    before = fleet.boot_id("node1")
    project.apply()
    assert fleet.boot_id("node1") != before
    assert project.record() == ["back"]
