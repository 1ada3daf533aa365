heat_template_version: wallaby
conditions: {a: {if: [true, true, false]}}
outputs: {o: {value: 1}}
