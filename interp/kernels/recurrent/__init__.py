"""RNN, LSTM and SVDF.

`cell` has the equations of one time step, in the arithmetic of `real` or `integer`, and `layer`
runs cells along a sequence. `rnn`, `lstm` and `basic_lstm` read an operator's operands into those.
"""
