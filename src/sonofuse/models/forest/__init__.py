"""The structured forests of Oktay et al. (2015), and the model made of them."""
