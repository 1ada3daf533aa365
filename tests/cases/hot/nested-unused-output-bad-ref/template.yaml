heat_template_version: wallaby
resources: {k: {type: kid.yaml}}
outputs: {o: {value: 1}}
