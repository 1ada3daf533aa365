heat_template_version: wallaby
resources: {c: {type: "OS::Heat::ResourceChain", properties: {resources: []}}}
outputs: {o: {value: [{get_attr: [c, refs]}, {get_attr: [c, x]}]}}
