heat_template_version: wallaby
resources:
  g: {type: "OS::Heat::ResourceGroup", properties: {resource_def: {type: "OS::Heat::Value", properties: {value: {"k%index%": "%index%"}}}}}
outputs: {o: {value: {get_attr: [g, value]}}}
