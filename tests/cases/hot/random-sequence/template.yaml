heat_template_version: wallaby
resources: {a: {type: "OS::Heat::RandomString", properties: {sequence: digits, length: 40}}}
outputs: {o: {value: {yaql: {expression: 'coalesce($.data, "") =~ "^[0-9]+$"', data: {get_attr: [a, value]}}}}}
