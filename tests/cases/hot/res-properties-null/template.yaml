heat_template_version: wallaby
resources: {a: {type: "OS::Heat::None", properties: }}
outputs: {o: {value: 1}}
