heat_template_version: wallaby
parameters: {p: {type: boolean}}
outputs: {o: {value: {get_param: p}}}
