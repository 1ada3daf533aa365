"""Salt's compound targets: parsing them, and selecting nodes with them."""
