"""How the network in link-moe's wheel is made. Run `make pretrain`."""
