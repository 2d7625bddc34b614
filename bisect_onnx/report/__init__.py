"""What people read, and the bundle that they pass on."""
