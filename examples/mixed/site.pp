class { 'cloud':
  step => lookup('step'),
}
