heat_template_version: wallaby
resources: {a: {type: "OS::Heat::SoftwareComponent", properties: {configs: [{tool: script, config: x}, {tool: t, actions: [DELETE]}]}}}
outputs: {o: {value: {get_attr: [a]}}}
