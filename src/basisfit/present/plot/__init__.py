"""Pictures of fits. `basisfit.plot` is their public face."""
