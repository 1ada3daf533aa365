heat_template_version: wallaby
conditions: {a: {not: [true]}}
outputs: {o: {value: {if: [a, 1, 2]}}}
