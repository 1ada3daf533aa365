nodes: {far1: {transport: pull}}
