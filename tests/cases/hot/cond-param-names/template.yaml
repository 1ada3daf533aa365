heat_template_version: wallaby
parameters: {p: {type: string, default: f}}
conditions: {f: false}
outputs: {o: {value: {if: [{get_param: p}, 1, 2]}}}
