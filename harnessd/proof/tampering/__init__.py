"""The pure rules by which a faked pass is noticed. `harnessd.proof.inspection` applies them."""
