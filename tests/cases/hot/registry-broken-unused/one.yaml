heat_template_version: wallaby
nonsense: 1
