heat_template_version: wallaby
outputs: {o: {value: {yaql: {expression: "dict(1 => 2)"}}}}
