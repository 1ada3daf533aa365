heat_template_version: wallaby
resources: {c: {type: "OS::Heat::ResourceChain", properties: {resources: ["OS::Heat::Value", "OS::Heat::None"], resource_properties: {value: {a: 1}}}}}
outputs: {o: {value: [{get_attr: [c, resource.0.value, a]}, {get_attr: [c, attributes, value, a]}]}}
