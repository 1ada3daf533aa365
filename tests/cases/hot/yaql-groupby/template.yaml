heat_template_version: wallaby
outputs: {o: {value: {yaql: {expression: "$.data.groupBy($[0], $[1], $.sum())", data: [[a, 1], [a, 2]]}}}}
