"""How each library does the works. `Contender` says what their functions may do."""
