heat_template_version: wallaby
parameters:
  greeting: {type: string, default: hello}
  password: {type: string, hidden: true}
resources:
  server: {type: OS::Heat::DeployedServer, properties: {name: node1}}
  random: {type: OS::Heat::RandomString, properties: {length: 12}}

  script-config:
    type: OS::Heat::SoftwareConfig
    properties:
      group: script
      inputs:
        - {name: greeting}
        - {name: size, type: Number, default: 3, replace_on_change: true}
      outputs: [{name: said}]
      config: |
        #!/bin/sh
        echo "$deploy_action $greeting"
        printf %s "$greeting" > "$heat_outputs_path.said"
  script:
    type: OS::Heat::SoftwareDeployment
    metadata: {team: ops}
    properties:
      name: greet
      config: {get_resource: script-config}
      server: {get_resource: server}
      actions: [CREATE, UPDATE, DELETE]
      input_values:
        greeting: {get_param: greeting}
        password: {get_param: password}
        random: {get_attr: [random, value]}
        stack: {get_param: "OS::stack_id"}
        map: {b: [1, true], a: null}

  ansible-config:
    type: OS::Heat::SoftwareConfig
    properties:
      group: ansible
      options: {skip_tags: slow}
      config: |
        - hosts: localhost
          gather_facts: false
          tasks:
            - copy: {content: "{{ word }}", dest: /srv/ansible}
  ansible:
    type: OS::Heat::SoftwareDeployment
    properties:
      config: {get_resource: ansible-config}
      server: node1
      input_values: {word: {get_attr: [script, said]}}

  puppet-config:
    type: OS::Heat::SoftwareConfig
    properties:
      group: puppet
      options: {enable_facter: true}
      config: "file { '/srv/puppet': content => $word }"
  puppet:
    type: OS::Heat::SoftwareDeployment
    properties:
      config: {get_resource: puppet-config}
      server: node1
      input_values: {word: {get_attr: [script, said]}}

  salt-config:
    type: OS::Heat::SoftwareConfig
    properties:
      group: salt
      config: "/srv/salt: {file.managed: [contents_pillar: word]}"
  salt:
    type: OS::Heat::SoftwareDeployment
    properties:
      config: {get_resource: salt-config}
      server: node1
      input_values: {word: {get_attr: [script, said]}}

  hiera-config:
    type: OS::Heat::StructuredConfig
    properties:
      group: hiera
      config: {hierarchy: [common], datafiles: {common: {word: {get_input: word}}}}
  hiera:
    type: OS::Heat::StructuredDeployment
    properties:
      config: {get_resource: hiera-config}
      server: node1
      input_values: {word: {get_attr: [script, said]}}

  json-file-config:
    type: OS::Heat::StructuredConfig
    properties:
      group: json-file
      config: {/srv/shop.json: {port: 8080}}
  json-file:
    type: OS::Heat::StructuredDeployment
    properties:
      config: {get_resource: json-file-config}
      server: node1
      signal_transport: NO_SIGNAL

  docker-cmd-config:
    type: OS::Heat::StructuredConfig
    properties:
      group: docker-cmd
      config: {web: {image: "localhost/busybox:1", command: sleep 1000, net: none}}
  docker-cmd:
    type: OS::Heat::StructuredDeployment
    properties:
      config: {get_resource: docker-cmd-config}
      server: node1

  docker-compose-config:
    type: OS::Heat::StructuredConfig
    properties:
      group: docker-compose
      config: {cache: {image: "localhost/busybox:1", command: sleep 1000, network_mode: none}}
  docker-compose:
    type: OS::Heat::StructuredDeployment
    properties:
      config: {get_resource: docker-compose-config}
      server: node1

  os-apply-config-config:
    type: OS::Heat::StructuredConfig
    properties:
      group: os-apply-config
      config: {shop: {port: 8080}}
  os-apply-config:
    type: OS::Heat::StructuredDeployment
    properties:
      config: {get_resource: os-apply-config-config}
      server: node1

  apply-config-config:
    type: OS::Heat::StructuredConfig
    properties:
      group: apply-config
      config: {shop: {debug: false}}
  apply-config:
    type: OS::Heat::StructuredDeployment
    properties:
      config: {get_resource: apply-config-config}
      server: node1

  ungrouped-config:
    type: OS::Heat::StructuredConfig
    properties:
      group: Heat::Ungrouped
      config: {shop: {title: Café}}
  ungrouped:
    type: OS::Heat::StructuredDeployment
    properties:
      config: {get_resource: ungrouped-config}
      server: node1

  foreign-config:
    type: OS::Heat::StructuredConfig
    properties:
      group: cfn-init
      config: {config: {}}
  foreign:
    type: OS::Heat::StructuredDeployment
    properties:
      config: {get_resource: foreign-config}
      server: node1

  component-config:
    type: OS::Heat::SoftwareComponent
    properties:
      configs:
        - {actions: [CREATE, UPDATE], tool: script, config: "#!/bin/sh\necho up\n"}
        - {actions: [DELETE], tool: script, config: "#!/bin/sh\necho down\n"}
  component:
    type: OS::Heat::SoftwareDeployment
    properties: {config: {get_resource: component-config}, server: node1}

  step:
    type: Shop::Step
    properties: {servers: {first: {get_resource: server}}}
outputs:
  said: {value: {get_attr: [script, said]}}
  random: {value: {get_attr: [random, value]}}
