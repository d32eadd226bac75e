"""One short recipe for each clinical situation, with its schedule beside it, and the stages that they share."""
