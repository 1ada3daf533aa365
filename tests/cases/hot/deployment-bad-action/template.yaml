heat_template_version: wallaby
resources:
  d: {type: "OS::Heat::SoftwareDeployment", properties: {signal_transport: NO_SIGNAL, server: x, actions: [BOOT]}}
outputs: {o: {value: 1}}
