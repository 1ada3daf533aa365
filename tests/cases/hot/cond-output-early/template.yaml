heat_template_version: 2016-04-08
outputs: {o: {value: 1, condition: false}}
