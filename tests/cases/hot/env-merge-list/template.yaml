heat_template_version: wallaby
parameters: {p: {type: comma_delimited_list}}
outputs: {o: {value: {get_param: p}}}
