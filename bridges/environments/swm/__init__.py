"""The environments of stable-worldmodel that LeWM and TD-MPC2 were trained on."""
