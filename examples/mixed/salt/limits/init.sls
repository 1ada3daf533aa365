/etc/security/limits.d/cloud.conf:
  file.managed:
    - contents: "* soft nofile {{ pillar['limits']['open_files'] }}"
    - makedirs: true
