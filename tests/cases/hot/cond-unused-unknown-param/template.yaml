heat_template_version: wallaby
conditions: {a: {equals: [{get_param: z}, 1]}}
outputs: {o: {value: 1}}
