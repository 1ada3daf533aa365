heat_template_version: wallaby
resources:
  g: {type: "OS::Heat::ResourceGroup", properties: {count: 2, removal_policies: [{resource_list: [0, "2", x]}], resource_def: {type: kid.yaml, properties: {p: "m%index%"}}}}
outputs: {o: {value: [{get_attr: [g, o]}, {get_attr: [g, removed_rsrc_list]}, {get_attr: [g, attributes, o]}]}}
