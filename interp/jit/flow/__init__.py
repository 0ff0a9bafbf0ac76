"""Control flow. For given input shapes, all the subgraphs are rewritten as one flat graph.

Calls are inlined, loops and branches become blocks of nodes, and lists become tensors. What cannot
be given fixed shapes in this way is left to NumPy.
"""
