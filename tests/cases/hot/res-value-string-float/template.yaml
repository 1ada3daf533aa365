heat_template_version: wallaby
resources: {a: {type: "OS::Heat::Value", properties: {type: string, value: 1.5}}}
outputs: {o: {value: {get_attr: [a, value]}}}
