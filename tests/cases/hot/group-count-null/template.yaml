heat_template_version: wallaby
resources:
  g: {type: "OS::Heat::ResourceGroup", properties: {count: null, resource_def: {type: kid.yaml, properties: {p: "m%index%"}}}}
outputs: {o: {value: {get_attr: [g, o]}}}
