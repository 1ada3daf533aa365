"""Programs that a stand-in has in place of the system's. Any Python from 3.6 on runs them."""
