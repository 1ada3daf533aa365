heat_template_version: 2013-05-23
parameters: {p: {type: string, default: x}}
outputs: {o: {value: [{Ref: p}, {Ref: "OS::stack_name"}, {"Fn::Split": [",", "a,b"]}, {"Fn::Base64": a}, {"Fn::Replace": [{a: b}, aa]}]}}
