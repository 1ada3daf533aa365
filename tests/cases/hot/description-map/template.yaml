heat_template_version: wallaby
description: {a: 1}
outputs: {o: {value: 1}}
