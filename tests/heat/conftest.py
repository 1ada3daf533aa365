import textwrap

import pytest

from tests.support.heat import MARK


@pytest.fixture
def heat(project):
    """Call it with resources. They may use the config `mark`, which records each run."""
    project.write("roles: {app: {nodes: {local: 3}}}", "nodes.yaml")
    run = project.run
    project.run = lambda *args, **options: run(*args, "--nodes", "nodes.yaml", **options)

    def write(resources, rest=""):
        project.write(
            "heat_template_version: wallaby\n"
            "parameters: {v: {type: string, default: ''}}\n"
            f"resources:\n  mark:\n    type: OS::Heat::SoftwareConfig\n"
            f"    properties: {{group: script, config: '{MARK}'}}\n"
            f"{textwrap.indent(textwrap.dedent(resources), '  ')}\n{textwrap.dedent(rest)}"
        )

    return write
