"""Functions from model to model. They write real operators, which other runtimes can run."""
