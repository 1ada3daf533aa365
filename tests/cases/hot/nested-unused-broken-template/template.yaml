heat_template_version: wallaby
resources: {k: {type: kid.yaml, condition: false}}
outputs: {o: {value: 1}}
