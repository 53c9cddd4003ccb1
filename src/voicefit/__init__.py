"""Adapt a pretrained speech recogniser to the voices it fails on."""
