roles: {app: {nodes: [node1]}}
