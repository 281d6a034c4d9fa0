"""A pass is one set of weights run over one image set. Every view is arithmetic on passes."""
