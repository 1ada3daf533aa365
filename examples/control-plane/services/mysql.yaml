description: Marks the nodes that the task `database` sets up as mysql.
