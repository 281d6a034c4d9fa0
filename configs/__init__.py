"""The Hydra configs. A package, so that they ship in the wheel."""
