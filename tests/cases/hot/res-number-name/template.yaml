heat_template_version: wallaby
resources: {1: {type: "OS::Heat::Value", properties: {value: 1}}}
outputs: {o: {value: {get_attr: ["1", value]}}}
