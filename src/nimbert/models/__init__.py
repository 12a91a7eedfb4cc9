"""The mathematics, written once against `Ops`."""
