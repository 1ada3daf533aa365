heat_template_version: wallaby
outputs: {o: {value: {get_param: "OS::region"}}}
