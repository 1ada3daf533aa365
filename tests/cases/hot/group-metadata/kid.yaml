heat_template_version: wallaby
outputs: {o: {value: {resource_facade: metadata}}}
