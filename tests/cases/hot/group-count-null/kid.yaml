heat_template_version: wallaby
parameters: {p: {type: string, default: d}}
outputs: {o: {value: {get_param: p}}}
