"""How raw cells become a network's inputs. The trainer and its exports share this."""
