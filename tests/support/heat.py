"""Pieces of Heat templates."""

import textwrap

MARK = 'echo "$deploy_action $deploy_resource_name $deploy_server_id$v" >> RECORD'


def deployment(name, more="", server="app1", config="mark", beside=""):
    return (
        f"{name}: {{type: OS::Heat::SoftwareDeployment, {beside} properties:"
        f" {{config: {{get_resource: {config}}}, server: {server}, {more}}}}}\n"
    )


def config(name, script, more="", group="script"):
    return (
        f"{name}:\n  type: OS::Heat::SoftwareConfig\n  properties:\n    group: {group}\n"
        f"    config: |\n{textwrap.indent(script, ' ' * 6)}\n    {more}\n"
    )


def applied(project, *args, **options):
    project.apply(*args, **options)
    return project.take_record()


V = "input_values: {v: {get_param: v}}"
ALL = "actions: [CREATE, UPDATE, DELETE]"
