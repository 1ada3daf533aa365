heat_template_version: wallaby
conditions: {f: false}
resources:
  a: {type: "OS::Heat::Value", condition: f, properties: {value: 1}}
  b: {type: "OS::Heat::Value", depends_on: a, properties: {value: 2}}
outputs: {o: {value: {get_attr: [b, value]}}}
