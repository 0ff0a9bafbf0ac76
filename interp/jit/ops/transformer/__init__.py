"""Attention, norms, rotary embedding and mixtures of experts."""
