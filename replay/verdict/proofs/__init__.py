"""The proofs that `fixed` and `passed` rest on. Each reads the evidence, and objects where it does not hold."""
