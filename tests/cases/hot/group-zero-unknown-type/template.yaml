heat_template_version: wallaby
resources:
  g: {type: "OS::Heat::ResourceGroup", properties: {count: 0, resource_def: {type: No::Such}}}
outputs: {o: {value: {get_attr: [g, refs]}}}
