heat_template_version: wallaby
resources: {k: {type: A::B}}
outputs: {o: {value: {get_attr: [k, o]}}}
