heat_template_version: wallaby
resources:
  c: {type: "OS::Heat::SoftwareConfig"}
  g: {type: "OS::Heat::SoftwareDeploymentGroup", properties: {config: {get_resource: c}, signal_transport: NO_SIGNAL, servers: {a: x}}}
outputs: {o: {value: [{get_attr: [g, deploy_status_codes]}, {get_attr: [g, deploy_stdouts, a]}]}}
