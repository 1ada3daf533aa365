heat_template_version: wallaby
outputs: {o: {value: {yaql: {expression: '$.data =~ "^case-k-[a-z0-9]{12}$"', data: {get_param: "OS::stack_name"}}}}}
