heat_template_version: wallaby
resources: {g: {type: "OS::Heat::SoftwareDeploymentGroup", properties: {servers: {}}}}
outputs: {o: {value: [{get_attr: [g, deploy_stdouts]}, {get_attr: [g]}]}}
