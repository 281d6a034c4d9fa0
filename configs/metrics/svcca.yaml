# Canonical correlation of the leading components.
svcca: true
