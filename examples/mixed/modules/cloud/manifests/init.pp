# Each step writes the configuration that its containers need.
class cloud (
  Integer       $step,
  Array[String] $roles,
  Array[String] $computes,
  String        $api,
  String        $token,
  Integer       $poll_seconds,
) {
  file { '/var/lib/cloud/etc/computes':
    content => "${computes.join("\n")}\n",
  }

  if $step >= 2 {
    file { '/var/lib/cloud/etc/agent.conf':
      content => epp('cloud/agent.conf.epp'),
      mode    => '0600',
    }
  }
}
