heat_template_version: wallaby
resources: {a: {type: "OS::Heat::None", properties: {x: {get_resource: z}}}}
outputs: {o: {value: 1}}
