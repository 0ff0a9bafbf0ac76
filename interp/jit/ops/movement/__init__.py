"""Data movement: free where an address will do, and otherwise strided copies."""
