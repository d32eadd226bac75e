"""How far a result can be trusted: its verdict, its error map and its quality figures."""
