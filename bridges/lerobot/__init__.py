"""The LeRobot v3 dataset format, read and written without the lerobot package."""
