"""The partial evaluator. For given input shapes, it makes one plan of all the subgraphs.

Calls are inlined, loops and branches become blocks of nodes, lists become tensors, and a loop's
turns are counted. Each of these feeds the others, so they are done together.
"""
