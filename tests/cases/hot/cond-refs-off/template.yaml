heat_template_version: wallaby
conditions: {f: false}
resources:
  a: {type: "OS::Heat::Value", condition: f, properties: {value: 1}}
outputs: {o: {value: {get_attr: [a, value]}}}
