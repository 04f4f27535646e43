"""A formula and a table become a frozen `Design`, which every analysis reads."""
