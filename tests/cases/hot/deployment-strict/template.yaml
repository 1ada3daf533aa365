heat_template_version: wallaby
resources:
  c: {type: "OS::Heat::StructuredConfig", properties: {config: {a: {get_input: z}}}}
  d: {type: "OS::Heat::StructuredDeployment", properties: {signal_transport: NO_SIGNAL, server: x, config: {get_resource: c}, input_values_validate: STRICT}}
outputs: {o: {value: 1}}
