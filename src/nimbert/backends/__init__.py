"""`Ops`, and the back ends that implement it."""
