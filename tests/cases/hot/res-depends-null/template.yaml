heat_template_version: wallaby
resources: {a: {type: "OS::Heat::None", depends_on: }}
outputs: {o: {value: 1}}
