"""A frozen encoder and running totals, which the cloud pools into one Gaussian classifier."""
