"""Convolutions and dense layers, all on one register-tiled product."""
