"""One file per image source, that defines `listing(settings) -> Listing`."""
