"""LeWM and TD-MPC2 from stable-worldmodel, as latent models."""
