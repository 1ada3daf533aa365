heat_template_version: wallaby
resources: {a: {type: "OS::Heat::ResourceGroup", properties: {resource_def: {type: "OS::Heat::None"}}, update_policy: {x: 1}}}
outputs: {o: {value: 1}}
