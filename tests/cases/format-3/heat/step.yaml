heat_template_version: wallaby
parameters:
  servers: {type: json}
resources:
  config:
    type: OS::Heat::SoftwareConfig
    properties: {group: script, config: "#!/bin/sh\necho nested\n"}
  everywhere:
    type: OS::Heat::SoftwareDeploymentGroup
    properties: {config: {get_resource: config}, servers: {get_param: servers}}
