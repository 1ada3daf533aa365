heat_template_version: wallaby
resources: {a: {type: "OS::Heat::Value", properties: {type: comma_delimited_list, value: "a,b"}}}
outputs: {o: {value: {get_attr: [a, value]}}}
