"""sup beside other process managers: installing them, driving them, and the tables that compare them."""
