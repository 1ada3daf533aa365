heat_template_version: wallaby
parameters: {value: {type: json}}
outputs: {o: {value: one}}
