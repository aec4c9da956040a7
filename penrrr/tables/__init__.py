"""Users' containers as columns by name, and checks on their values. It knows no formula."""
