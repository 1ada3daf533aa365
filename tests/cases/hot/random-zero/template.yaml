heat_template_version: wallaby
resources: {a: {type: "OS::Heat::RandomString", properties: {length: 0}}}
outputs: {o: {value: 1}}
