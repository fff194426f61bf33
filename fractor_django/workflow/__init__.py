"""How workflows are declared, checked, drawn and advanced. Nothing here runs a query."""
