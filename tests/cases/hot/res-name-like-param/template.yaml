heat_template_version: wallaby
parameters: {a: {type: string, default: x}}
resources: {a: {type: "OS::Heat::Value", properties: {value: 1}}}
outputs: {o: {value: 1}}
