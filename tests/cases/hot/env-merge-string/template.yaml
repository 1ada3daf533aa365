heat_template_version: wallaby
parameters: {p: {type: string}}
outputs: {o: {value: {get_param: p}}}
