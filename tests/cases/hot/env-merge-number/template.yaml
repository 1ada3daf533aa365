heat_template_version: wallaby
parameters: {p: {type: number}}
outputs: {o: {value: {get_param: p}}}
