heat_template_version: wallaby
resources: {a: {type: "OS::Heat::SoftwareConfig", properties: {inputs: [{type: String}]}}}
outputs: {o: {value: 1}}
