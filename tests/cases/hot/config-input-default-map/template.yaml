heat_template_version: wallaby
resources: {a: {type: "OS::Heat::SoftwareConfig", properties: {inputs: [{name: n, default: {a: 1}}]}}}
outputs: {o: {value: 1}}
