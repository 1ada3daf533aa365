heat_template_version: wallaby
outputs: {o: {value: {yaql: {expression: "[7 / 2, 7.0 / 2, 7 mod 2]"}}}}
