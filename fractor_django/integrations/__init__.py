"""Other libraries' ways in. Each is imported only where the settings ask for it."""
