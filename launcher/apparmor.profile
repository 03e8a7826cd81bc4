abi <abi/4.0>,
profile sandbox /usr/bin/sandbox flags=(unconfined) {
  userns,
}
