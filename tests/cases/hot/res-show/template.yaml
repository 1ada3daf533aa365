heat_template_version: wallaby
resources: {a: {type: "OS::Heat::Value", properties: {value: 1}}}
outputs: {o: {value: [{get_attr: [a, show]}, {get_attr: [a]}]}}
