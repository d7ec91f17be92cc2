"""The attacks, one family a file. `lit_adv` exports them."""
