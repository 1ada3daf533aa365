heat_template_version: wallaby
resources: {a: {type: "OS::Heat::Value", properties: {value: 1}, deletion_policy: Snapshot}}
outputs: {o: {value: 1}}
