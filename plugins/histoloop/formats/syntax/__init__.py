"""How annotation files spell things: XML, JSON, coordinates and colours."""
