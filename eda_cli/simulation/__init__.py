"""Physics that turns clean images into training pairs. Everything runs on the CPU, from the generator it is given."""
