heat_template_version: wallaby
outputs: {o: {value: [1e3, 1.0e+3, 0o7, 010, 0b11, 1:30, .5, +1, 1_000, 0x1F, "=", y, ~, !!str 1, !!float 1, !!int "2"]}}
