heat_template_version: wallaby
resources: {a: {type: "OS::Heat::SoftwareConfig", properties: {inputs: [{name: n, type: Number, default: x}]}}}
outputs: {o: {value: 1}}
