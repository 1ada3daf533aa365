heat_template_version: wallaby
conditions: {f: false, g: f}
outputs: {o: {value: {if: [g, 1, 2]}}}
