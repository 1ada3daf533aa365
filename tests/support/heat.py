"""Pieces of Heat templates."""

import textwrap

MARK = 'echo "$deploy_action $deploy_resource_name $deploy_server_id$v" >> RECORD'


def deployment(name, more="", server="app1", config="mark", beside=""):
    """Return a SoftwareDeployment. `more` adds properties, and `beside` keys of the resource."""
    return (
        f"{name}: {{type: OS::Heat::SoftwareDeployment, {beside} properties:"
        f" {{config: {{get_resource: {config}}}, server: {server}, {more}}}}}\n"
    )


def config(name, script, more="", group="script"):
    """Return a SoftwareConfig with this script. `more` adds properties."""
    return (
        f"{name}:\n  type: OS::Heat::SoftwareConfig\n  properties:\n    group: {group}\n"
        f"    config: |\n{textwrap.indent(script, ' ' * 6)}\n    {more}\n"
    )


def applied(project, *args, **options):
    """Apply, and take the lines that the scripts have recorded."""
    project.apply(*args, **options)
    return project.take_record()


V = "input_values: {v: {get_param: v}}"
ALL = "actions: [CREATE, UPDATE, DELETE]"
