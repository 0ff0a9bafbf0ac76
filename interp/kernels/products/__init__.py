"""Operators that sum products of activations and weights: convolutions and dense layers."""
