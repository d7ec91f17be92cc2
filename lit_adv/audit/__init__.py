"""How robust one model is: the search, its checks, and the page."""
