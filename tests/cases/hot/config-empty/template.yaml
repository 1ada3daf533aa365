heat_template_version: wallaby
resources: {a: {type: "OS::Heat::SoftwareConfig"}, b: {type: "OS::Heat::StructuredConfig"}, c: {type: "OS::Heat::CloudConfig"}}
outputs: {o: {value: [{get_attr: [a, config]}, {get_attr: [b, config]}, {get_attr: [c, config]}]}}
