heat_template_version: wallaby
outputs: {o: {value: 1}}
