"""The pure rules by which a faked pass is noticed. `harnessd.runs.inspection` applies them."""
