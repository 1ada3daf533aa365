heat_template_version: wallaby
resources: {a: {type: "OS::Heat::None", properties: {x: {get_param: z}, y: {list_join: [",", [1]]}}}}
outputs: {o: {value: 1}}
