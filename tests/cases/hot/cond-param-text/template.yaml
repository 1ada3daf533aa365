heat_template_version: wallaby
parameters: {p: {type: string, default: "true"}}
conditions: {a: {get_param: p}}
outputs: {o: {value: {if: [a, 1, 2]}}}
