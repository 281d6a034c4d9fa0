"""One file per measure, named as users type it, that defines MEASURE."""
