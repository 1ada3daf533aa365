heat_template_version: wallaby
resources:
  server: {type: OS::Heat::DeployedServer}
  password: {type: OS::Heat::RandomString, properties: {length: 12}}
  handle: {type: OS::Heat::WaitConditionHandle}
  wait:
    type: OS::Heat::WaitCondition
    properties: {handle: {get_resource: handle}, timeout: 60}
  config:
    type: OS::Heat::SoftwareConfig
    properties: {group: script, config: "#!/bin/sh\n", outputs: [{name: x}]}
  step:
    type: OS::Heat::SoftwareDeployment
    properties:
      config: {get_resource: config}
      server: {get_resource: server}
      input_values:
        password: {get_attr: [password, value]}
        endpoint: {get_attr: [handle, endpoint]}
        token: {get_attr: [handle, token]}
outputs:
  x: {value: {get_attr: [step, x]}}
  data: {value: {get_attr: [wait, data]}}
  password: {value: {get_attr: [password, value]}}
