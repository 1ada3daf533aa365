heat_template_version: wallaby
resources:
  a: {type: No::Such, condition: false}
outputs: {o: {value: 1}}
