heat_template_version: wallaby
outputs: {o: {value: {if: [{and: [{equals: [1, 1]}, {not: false}]}, 1, 2]}}}
