heat_template_version: wallaby
resources:
  g: {type: "OS::Heat::ResourceGroup", properties: {resource_def: {type: kid.yaml, metadata: {a: "%index%"}}}}
outputs: {o: {value: {get_attr: [g, o]}}}
