limits:
  open_files: 65536
