heat_template_version: wallaby
resources: {a: {type: "OS::Heat::None"}}
outputs: {o: {value: {get_attr: [a]}}}
