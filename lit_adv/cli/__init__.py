"""The `lit-adv` command."""
