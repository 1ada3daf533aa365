cloud_directories: [etc, run, www]
