class shop (Integer $port, Array $nodes) {
  file { '/srv/port': content => "${port} ${nodes}" }
}
