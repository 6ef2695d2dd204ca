"""Episodes of arcade games in AutoWorldModel-Bench's layout: reading, windowing and writing."""
