"""Any valid combination of a recurrent operator's options."""

from hypothesis import strategies as st

from tests.support.recurrent import ACTIVATIONS, LSTMS, ONE_WAY_LSTM, Net


@st.composite
def nets(draw, ops, forms):
    def flags(*names):
        return {name: draw(st.booleans()) for name in names}

    op, form = draw(st.sampled_from(ops)), draw(st.sampled_from(forms))
    size, clip = st.integers(1, 9), st.sampled_from([0.0, 0.3, 10.0])
    net = Net(op, form, draw(st.integers(1, 5)), draw(st.integers(1, 3)), draw(size))
    # A layer norm over very few units magnifies rounding without bound.
    net = net.but(units=draw(st.integers(4, 9)), seed=draw(st.integers(0, 1000)))
    net = net.but(**flags("time_major", "asymmetric"))
    if not net.is_integer:
        net = net.but(activation=draw(st.sampled_from(ACTIVATIONS)))
        net = net.but(weights_as_inputs=form.startswith("float") and draw(st.booleans()))
    if op in LSTMS:
        net = net.but(cell_clip=draw(clip), proj_clip=draw(clip))
        net = net.but(projection=draw(st.just(0) | size), cell_bits=draw(st.integers(9, 15)))
        net = net.but(**flags("cifg", "peephole", "projection_bias", "norm"))
    if op == ONE_WAY_LSTM and not net.is_integer and not net.projection:
        net = net.but(**flags("diagonal"))
    if op == "SVDF":
        net = net.but(rank=draw(st.integers(1, 3)), depth=draw(size), invokes=4, **flags("bias"))
    if len(net.prefixes) == 2:
        net = net.but(aux=draw(st.sampled_from(["", "crossed", "parallel"])), **flags("merged"))
        net = net.but(backward_units=draw(st.integers(4, 9)), aux_features=draw(size))
    return net
