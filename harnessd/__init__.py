"""The daemon. Everything here is private; programs use `harness_client`."""
