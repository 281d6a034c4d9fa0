# dataset.path, or else the built-in sample: as images or as text, whichever the models take.
source: auto
