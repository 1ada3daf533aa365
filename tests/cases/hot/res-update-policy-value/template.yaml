heat_template_version: wallaby
resources: {a: {type: "OS::Heat::Value", properties: {value: 1}, update_policy: {x: 1}}}
outputs: {o: {value: 1}}
