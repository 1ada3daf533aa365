heat_template_version: 2016-04-08
resources: {a: {type: "OS::Heat::None", deletion_policy: retain}}
outputs: {o: {value: 1}}
