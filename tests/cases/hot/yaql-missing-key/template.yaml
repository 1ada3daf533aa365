heat_template_version: wallaby
outputs: {o: {value: {yaql: {expression: "$.data.z", data: {a: 1}}}}}
