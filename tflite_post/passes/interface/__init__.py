"""Changes that the user asks for, and the bookkeeping that follows any change."""
