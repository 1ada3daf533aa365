services:
  db: {ports: ["5432:5432"]}
