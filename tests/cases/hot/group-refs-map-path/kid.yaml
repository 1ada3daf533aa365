heat_template_version: wallaby
parameters: {p: {type: string, default: d}}
outputs: {"OS::stack_id": {value: {get_param: p}}}
