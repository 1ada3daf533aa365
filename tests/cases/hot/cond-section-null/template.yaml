heat_template_version: wallaby
conditions:
outputs: {o: {value: 1}}
