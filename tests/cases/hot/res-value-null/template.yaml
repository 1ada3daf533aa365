heat_template_version: wallaby
resources: {a: {type: "OS::Heat::Value", properties: {value: null}}}
outputs: {o: {value: {get_attr: [a, value]}}}
