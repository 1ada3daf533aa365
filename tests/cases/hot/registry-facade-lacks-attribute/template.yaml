heat_template_version: wallaby
resources: {k: {type: "OS::Heat::Value", properties: {value: 1}}}
outputs: {o: {value: {get_attr: [k, o]}}}
