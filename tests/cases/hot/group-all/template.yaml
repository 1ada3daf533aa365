heat_template_version: wallaby
resources:
  g: {type: "OS::Heat::ResourceGroup", properties: {count: 0, resource_def: {type: "OS::Heat::None"}}}
outputs: {o: {value: {get_attr: [g]}}}
