"""Configs and presets, installed as `lit_adv.configs`."""
