heat_template_version: wallaby
outputs: {o: {value: {if: [null, 1, 2]}}}
