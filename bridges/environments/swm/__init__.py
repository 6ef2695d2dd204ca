"""The environments of stable-worldmodel that LeWM was trained on."""
