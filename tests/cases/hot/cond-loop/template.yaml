heat_template_version: wallaby
conditions: {a: {not: b}, b: {not: a}}
outputs: {o: {value: {if: [a, 1, 2]}}}
