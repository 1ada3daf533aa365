heat_template_version: wallaby
outputs: {o: {value: {get_file: {list_join: ["", [kid, .yaml]]}}}}
