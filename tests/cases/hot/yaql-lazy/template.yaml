heat_template_version: wallaby
outputs: {o: {value: {yaql: {expression: "range(3).select($ * 2)"}}}}
