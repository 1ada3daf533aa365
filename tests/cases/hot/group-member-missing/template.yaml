heat_template_version: wallaby
resources:
  g: {type: "OS::Heat::ResourceGroup", properties: {count: 1, resource_def: {type: kid.yaml, properties: {p: "m%index%"}}}}
outputs: {o: {value: {get_attr: [g, resource.3.o]}}}
