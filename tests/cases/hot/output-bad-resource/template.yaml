heat_template_version: wallaby
outputs: {o: {value: {get_resource: z}}}
