heat_template_version: wallaby
resources: {a: {type: "OS::Heat::CloudConfig", properties: {cloud_config: {z: [1, {b: "é\nx"}], a: "word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word "}}}}
outputs: {o: {value: {get_attr: [a, config]}}}
