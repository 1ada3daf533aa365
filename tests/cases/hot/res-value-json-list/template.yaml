heat_template_version: wallaby
resources: {a: {type: "OS::Heat::Value", properties: {type: json, value: [1]}}}
outputs: {o: {value: {get_attr: [a, value]}}}
