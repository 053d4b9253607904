"""Running a network: devices, precision, threads, the U-Net, and moving arrays."""
