heat_template_version: wallaby
parameters: {p: {type: json}}
outputs: {o: {value: {get_param: p}}}
